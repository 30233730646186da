// The member list in its order, which is also the order of succession.

import { cluster, consoleOf, memberName } from "../cluster.js";
import { h } from "../dom.js";
import { byteRate, bytes, clock, count, duration } from "../format.js";
import { column, numbers, table } from "../table.js";
import { badge, card, muted } from "../widgets.js";

/** `nodes` is null for a user who may not see them. */
export function members(nodes, silent) {
  const { list, changes } = cluster;
  const rows = [
    ...list.members.map((member, index) => ({
      ...member,
      position: index + 1,
      isSilent: silent.includes(member.name),
    })),
    ...list.absent.map((name) => ({ name })),
  ].map((row) => ({ ...row, node: nodes?.find((node) => node.name === row.name) ?? {} }));
  const busiest = Math.max(1, ...list.members.map((member) => member.load));
  const load = (row) => [
    row.position && h("progress", { max: busiest, value: row.load, "aria-hidden": "true" }),
    count(row.load),
  ];
  const columns = [
    column("#", (row) => muted(row.position)),
    column("Member", name),
    column("State", state),
    column("Address", (row) => muted(row.address)),
    column("Links", (row) => links(row.node.cluster_links ?? (row.name === list.name ? list.links : []))),
    numbers("Connections", load),
    nodes && numbers("Memory", (row) => bytes(row.node.mem_used)),
    nodes && numbers("Free disk", (row) => bytes(row.node.disk_free)),
    nodes && numbers("Up for", (row) => duration(row.node.uptime)),
  ];
  const news = changes.map((change) => h("li", muted(clock(change.at)), ` ${change.news}`));
  const content = [table(rows, { columns, empty: "This member has no list yet." }), h("ul.changes", news)];
  return card("Members", content, muted(`Epoch ${list.epoch}`));
}

function name(row) {
  if (row.name === cluster.list.name) return [h("b", memberName(row.name)), muted(" (here)")];
  const label = h("b", memberName(row.name));
  return row.position ? h("a", { href: consoleOf(row), title: "Its console" }, label) : label;
}

function state({ position, isSilent, node }) {
  if (!position) return badge("absent", "bad");
  return h(
    "span.badges",
    position === 1
      ? badge("leader", "accent")
      : !isSilent && badge(position === 2 ? "next to lead" : "following", "good"),
    isSilent && badge("not answering", "bad"),
    node.ready === false && badge("synchronising", "warn"),
    node.alarms?.map((alarm) => badge(alarm, "bad")),
  );
}

function links(all) {
  const describe = (link) => {
    if (!link.up) return badge(`${link.name} down`, "bad");
    return badge([link.name, " ", muted(link.stats ? `↑ ${byteRate(link.stats, "send_bytes")}` : "up")]);
  };
  return h("span.badges", [...all].sort((one, other) => one.name.localeCompare(other.name)).map(describe));
}
