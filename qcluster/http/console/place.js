// The place in the console, as in #queue?vhost=%2F&name=tasks. Filters and pages are in it, so links keep them.

export function place() {
  const [view, ...query] = location.hash.slice(1).split("?");
  return { view: view || "overview", params: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

export function href(view, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return `#${view}${query && "?"}${query}`;
}

export function go(view, params) {
  location.hash = href(view, params);
}

/** Stays in the view, and adds nothing to the history. */
export function setParams(changes) {
  const { view, params } = place();
  history.replaceState(null, "", href(view, { ...params, ...changes }));
  dispatchEvent(new Event("paramschange"));
}
