// Builds and updates the page. A string only ever becomes a text node or an attribute's value.

const SVG_TAGS = new Set(["svg", "path", "rect"]);
const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit"];

/** h("td.number", {title: "..."}, ...children). The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) node[name] = value;
    else if (!isNothing(value)) node.setAttribute(name, value === true ? "" : value);
  }
  // What is left out keeps its place as empty text, so that `update` pairs its neighbours rightly.
  for (const child of children.flat(Infinity)) node.append(isNothing(child) ? "" : child);
  return node;
}

/** Gives `parent` these children, keeping the nodes that it has, and so the focus, selection and typed text. */
export function update(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, h("div", children));
  // A row that moved has lost it.
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function isNothing(value) {
  return value === undefined || value === null || value === false;
}

/** Children pair by `data-key`, or else by position. */
function patchChildren(live, fresh) {
  const keyOf = (node) => node.dataset?.key;
  const candidates = new Map([...live.childNodes].map((node) => [keyOf(node), []]));
  for (const node of live.childNodes) candidates.get(keyOf(node)).push(node);
  const wanted = [...fresh.childNodes].map((node) => {
    const old = candidates.get(keyOf(node))?.shift();
    return old?.nodeName === node.nodeName ? patch(old, node) : node;
  });
  const kept = new Set(wanted);
  for (const node of [...live.childNodes]) if (!kept.has(node)) node.remove();
  let next = live.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else live.insertBefore(node, next);
  }
}

function patch(live, fresh) {
  if (live instanceof Text) {
    if (live.data !== fresh.data) live.data = fresh.data;
    return live;
  }
  for (const name of live.getAttributeNames()) if (!fresh.hasAttribute(name)) live.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  for (const name of HANDLERS) live[name] = fresh[name];
  patchChildren(live, fresh);
  return live;
}
