import { put } from "../api.js";
import { cluster, colourOf, memberName } from "../cluster.js";
import { h } from "../dom.js";
import { count, rate, rateOf } from "../format.js";
import { ask, checkField, choiceField, jsonField, nameField, vhostField } from "../forms.js";
import { column, inVhost, numbers, pagedTable, vhostColumn } from "../table.js";
import { badge, button, features, heading, muted, queueLink, stateBadge } from "../widgets.js";

export async function queues() {
  const rates = (title, name) =>
    numbers(title, (row) => rate(rateOf(row.message_stats, name)), `message_stats.${name}_details.rate`);
  const columns = [
    column("Name", (row) => queueLink(row.vhost, row.name), "name"),
    vhostColumn(),
    column("Type", (row) => [row.type, " ", features(row), row.state !== "running" && stateBadge(row.state)], "type"),
    numbers("Ready", (row) => count(row.messages_ready), "messages_ready"),
    numbers("Unacked", (row) => count(row.messages_unacknowledged), "messages_unacknowledged"),
    column("Held by", (row) => (row.members ? replicas(row) : spread(row))),
    numbers("Consumers", (row) => count(row.consumers), "consumers"),
    rates("In", "publish"),
    rates("Out", "deliver_get"),
  ];
  const absent = cluster.list.absent.join(", ");
  const caveat = absent && `Messages on absent members (${absent}) are not counted.`;
  return [
    heading("Queues", caveat, button("Declare a queue", declare, "primary")),
    h("section.card", await pagedTable(inVhost("queues"), { columns, byVhost: true, empty: "There are no queues." })),
  ];
}

function replicas({ members, online, leader }) {
  const show = (name) =>
    online.includes(name) ? memberName(name, name === leader && muted(" leads")) : badge(`${name} down`, "bad");
  return h("div.spread", members.map(show));
}

/** How a classic queue's messages are shared among the members. */
function spread({ messages, messages_by_member: byMember }) {
  if (!messages) return null;
  const held = Object.entries(byMember).filter(([, depth]) => depth);
  let end = 0;
  const parts = held.map(([name, depth]) => {
    end += depth;
    return h(`rect.${colourOf(name)}`, { x: end - depth, width: depth, height: 1 });
  });
  const bar = h("svg", { viewBox: `0 0 ${messages} 1`, preserveAspectRatio: "none", "aria-hidden": "true" }, parts);
  return h(
    "div.spread",
    bar,
    held.map(([name, depth]) => memberName(name, " ", h("b", count(depth)))),
  );
}

function declare() {
  ask({
    title: "Declare a queue",
    fields: {
      name: nameField(),
      vhost: vhostField(),
      type: choiceField("Type", ["default", "classic", "quorum", "stream"], null, "The virtual host sets the default."),
      durable: checkField("Durable", true),
      auto_delete: checkField("Delete when its last consumer goes"),
      table: jsonField("Arguments", { placeholder: '{"x-message-ttl": 60000}' }),
    },
    verb: "Declare",
    submit: ({ vhost, name, type, table, ...flags }) => {
      const typed = type === "default" ? table : { "x-queue-type": type, ...table };
      return put(["queues", vhost, name], { ...flags, arguments: typed });
    },
    done: "The queue is declared.",
  });
}
