// Line charts. The API keeps no history, so they show what this page has seen.

import { h } from "./dom.js";
import { count, duration, rate, rateOf } from "./format.js";
import { card } from "./widgets.js";

const SHORTEST_MS = 30_000;
const LONGEST_MS = 300_000;
// Samples further apart than this are not joined.
const GAP_MS = 15_000;
const histories = new Map();

export const forgetCharts = () => histories.clear();

/** `names` maps labels to names in `message_stats`. */
export function rateChart(subject, stats, names = { Published: "publish", Delivered: "deliver_get", Acked: "ack" }) {
  const values = Object.entries(names).map(([label, name]) => [label, rateOf(stats, name)]);
  return chart("Message rates", subject, values, rate);
}

export function depthChart(subject, depths) {
  const values = [
    ["Ready", depths.messages_ready],
    ["Unacked", depths.messages_unacknowledged],
  ];
  return chart("Queued messages", subject, values, count);
}

function chart(title, subject, values, format) {
  const now = Date.now();
  const samples = record(
    JSON.stringify([title, subject]),
    now,
    values.map(([, value]) => value),
  );
  const span = Math.max(now - samples[0].at, SHORTEST_MS);
  const top = roundUp(Math.max(...samples.flatMap((sample) => sample.values)));
  const height = (value) => (100 - (value / top) * 100).toFixed(2);
  const line = (index) =>
    samples.map(({ at, values }, position) => {
      const point = `${(100 - ((now - at) / span) * 100).toFixed(2)} ${height(values[index])}`;
      return position && at - samples[position - 1].at < GAP_MS ? `L${point}` : `M${point}h0`;
    });
  const plot = h(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
    values.map((_, index) => h(`path.line.colour-${index}`, { d: line(index).join("") })).reverse(),
    values.map(([, value], index) => h(`path.latest.colour-${index}`, { d: `M100 ${height(value)}h0` })).reverse(),
  );
  const scale = h(
    "div.scale",
    [top, top / 2, 0].map((value) => h("span", format(value))),
  );
  const times = h("div.times", h("span", `${duration(span)} ago`), h("span", "now"));
  const legend = values.map(([label, value], index) =>
    h(`span.key.colour-${index}`, `${label} `, h("b", format(value))),
  );
  return card(title, h("div.chart", scale, plot, times), legend);
}

function record(key, now, values) {
  for (const [other, samples] of histories) if (now - samples.at(-1).at > LONGEST_MS) histories.delete(other);
  const recent = (histories.get(key) ?? []).filter((sample) => now - sample.at <= LONGEST_MS);
  histories.set(key, [...recent, { at: now, values }]);
  return histories.get(key);
}

/** To a round figure whose half is whole. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * [2, 4, 6, 8, 10].find((step) => step * power >= value);
}
