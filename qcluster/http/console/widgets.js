// The small pieces that views are made of.

import { h } from "./dom.js";
import { text } from "./format.js";
import { href } from "./place.js";

export const muted = (content) => h("span.muted", content);
export const code = (content) => h("code", content);
/** The tone is good, warn, bad or accent. */
export const badge = (label, tone = "") => h(`span.badge.${tone}`, label);
export const link = (label, view, params) => h("a.name", { href: href(view, params) }, label);
export const queueLink = (vhost, name) => link(name, "queue", { vhost, name });
export const exchangeName = (name) => name || "amq.default";
export const exchangeLink = (vhost, name) => link(exchangeName(name), "exchange", { vhost, name: exchangeName(name) });

/** The style is primary or danger. */
export function button(label, onclick, style = "") {
  return h(`button.${style}`, { type: "button", "data-key": label, onclick }, label);
}

export function heading(title, subtitle, ...actions) {
  return h("div.heading", h("div", h("h1.name", title), h("p.muted", subtitle)), h("div.actions", actions));
}

export function card(title, content, ...actions) {
  const head = h("div.card-head", h("h2", title), h("div.actions", actions));
  return h("section.card", { "aria-label": title, "data-key": title }, head, content);
}

export const columns = (...cards) => h("div.columns", cards);

/** `figures` and `entries` map labels to content. */
export const tiles = (figures) => described("dl.tiles", figures);
export const facts = (entries) => described("dl.facts", entries);

function described(selector, entries) {
  const given = Object.entries(entries).filter(([, content]) => content || content === 0);
  return h(
    selector,
    given.map(([label, content]) => h("div", h("dt", label), h("dd", content))),
  );
}

/** An AMQP table or a policy's definition. Nothing if it is empty. */
export function pairs(table) {
  const items = Object.entries(table ?? {}).map(([key, value]) => h("li", muted(`${key}: `), text(value)));
  return items.length ? h("ul.pairs", items) : null;
}

/** Of a queue or an exchange. */
export function features(entity) {
  const flags = { transient: !entity.durable, "auto-delete": entity.auto_delete, exclusive: entity.exclusive };
  const shown = Object.entries({ ...flags, internal: entity.internal }).filter(([, isSet]) => isSet);
  const policies = [entity.policy, entity.operator_policy].filter(Boolean);
  return h(
    "span.badges",
    shown.map(([label]) => badge(label)),
    policies.map((name) => badge(name, "accent")),
  );
}

export function settings(entity) {
  return {
    Durable: entity.durable ? "yes" : "no",
    Arguments: pairs(entity.arguments),
    Policy: entity.policy,
    "Operator policy": entity.operator_policy,
    "From policies": pairs(entity.effective_policy_definition),
  };
}

export const stateBadge = (state) => badge(state, { running: "good", flow: "warn", starting: "warn" }[state] ?? "bad");
