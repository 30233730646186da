import { memberName } from "../cluster.js";
import { h } from "../dom.js";
import { count, duration } from "../format.js";
import { column, inVhost, pagedTable, vhostColumn } from "../table.js";
import { badge, heading, link, muted } from "../widgets.js";

const MAX_SUBSCRIPTIONS = 10;

export async function mqtt() {
  const state = (row) => [row.connected ? badge("connected", "good") : badge("away"), row.will && [" ", badge("will")]];
  const columns = [
    column("Client id", (row) => h("b.name", row.name), "name"),
    column("User", (row) => h("span.name", row.user), "user"),
    vhostColumn(),
    column("State", state, "connected"),
    column("Protocol", (row) => row.protocol, "protocol"),
    column("Member", (row) => memberName(row.node), "node"),
    column("Subscriptions", subscriptions),
    column("Expires", expiry),
    column("Messages", (row) => row.queue && link("Its queue", "queue", { vhost: row.vhost, name: row.queue })),
  ];
  const options = { columns, byVhost: true, filter: "Filter by client id", empty: "There are no sessions." };
  return [
    heading("MQTT sessions", ["Those that are connected are also among the ", link("connections", "connections"), "."]),
    h("section.card", await pagedTable(inVhost("mqtt", "sessions"), options)),
  ];
}

function subscriptions({ subscriptions: all }) {
  const items = all.slice(0, MAX_SUBSCRIPTIONS).map(({ filter, qos }) => h("li", filter, muted(` QoS ${qos}`)));
  return h(
    "ul.pairs",
    items,
    all.length > items.length && h("li.muted", `and ${count(all.length - items.length)} more`),
  );
}

function expiry({ expiry_interval: seconds, expires_at: at }) {
  if (seconds === null) return "never";
  if (at) return `in ${duration(at - Date.now())}`;
  return seconds ? `${duration(seconds * 1000)} after it leaves` : "when it leaves";
}
