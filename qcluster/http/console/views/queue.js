import { get, remove } from "../api.js";
import { depthChart, rateChart } from "../chart.js";
import { cluster, colourOf, memberName } from "../cluster.js";
import { h } from "../dom.js";
import { bytes, count, plural } from "../format.js";
import { checkField, dangerButton } from "../forms.js";
import { go } from "../place.js";
import { column, numbers, table } from "../table.js";
import {
  badge,
  button,
  card,
  columns,
  facts,
  features,
  heading,
  link,
  muted,
  settings,
  stateBadge,
} from "../widgets.js";
import { bindingsCard } from "./bindings.js";
import { peek, publish } from "./messages.js";

const MAX_CONSUMERS = 100;

export async function queue({ vhost = "/", name = "" }) {
  const path = ["queues", vhost, name];
  const bound = bindingsCard("Bindings", [...path, "bindings"], { vhost, destination: name, kind: "queue" });
  const [found, bindings] = await Promise.all([get(path), bound]);
  // A stream is read by offset, and an exclusive queue only by its owner.
  const canTake = found.type !== "stream" && !found.exclusive;
  return [
    heading(
      name,
      [
        `A ${found.type === "stream" ? "stream" : `${found.type} queue`} in ${vhost} `,
        stateBadge(found.state),
        " ",
        features(found),
      ],
      button("Publish", () => publish(vhost, "", name), "primary"),
      canTake && button("Peek", () => peek(vhost, name)),
      canTake && purgeButton(path, found),
      !found.exclusive && deleteButton(path, found),
    ),
    columns(rateChart(path, found.message_stats), depthChart(path, found)),
    columns(card("Depth by member", depths(found)), card("Details", details(found))),
    card("Consumers", consumers(found)),
    bindings,
  ];
}

function purgeButton(path, { name, messages_ready: ready }) {
  return dangerButton("Purge", name, () => ({
    note: `This drops every message that is ready: ${count(ready)} at the last look.`,
    submit: () => remove([...path, "contents"]),
    done: "The queue is purged.",
  }));
}

function deleteButton(path, { name, messages, consumers }) {
  return dangerButton("Delete", name, () => ({
    note: `It has ${plural(messages, "message")} and ${plural(consumers, "consumer")}.`,
    fields: { "if-empty": checkField("Only if it is empty"), "if-unused": checkField("Only if it has no consumers") },
    submit: (conditions) => remove(path, conditions).then(() => go("queues")),
    done: "The queue is deleted.",
  }));
}

function depths(found) {
  const held = new Map(Object.entries(found.messages_by_member));
  const names = [...new Set([...held.keys(), ...cluster.list.members.map(({ name }) => name), ...cluster.list.absent])];
  const role = (name) => {
    if (!held.has(name)) return badge("no answer", "bad");
    if (name === found.leader) return badge("leader", "accent");
    if (found.learners?.includes(name)) return badge("catching up", "warn");
    return found.members?.includes(name) && badge("replica");
  };
  const isCopy = (name) => found.members?.includes(name) && name !== found.leader;
  const share = (name) =>
    h(`progress.wide.${colourOf(name)}`, {
      max: found.messages || 1,
      value: held.get(name) ?? 0,
      "aria-hidden": "true",
    });
  const columns = [
    column("Member", (name) => [memberName(name), " ", role(name)]),
    !found.members && column("Share", share),
    // The API counts a replicated queue on its leader only.
    numbers("Messages", (name) => (isCopy(name) ? muted("a copy") : count(held.get(name)))),
  ];
  return table(names.sort(), { columns, key: String });
}

function details(found) {
  return facts({
    Messages: count(found.messages),
    "Bytes waiting": found.type !== "stream" && bytes(found.message_bytes_ready),
    Owner: found.exclusive && memberName(found.node),
    ...settings(found),
  });
}

function consumers(found) {
  const shown = found.consumer_details.slice(0, MAX_CONSUMERS);
  const connection = ({ channel_details: { connection_name: name } }) => link(name, "connection", { name });
  const columns = [
    column("Tag", (row) => h("span.name", row.consumer_tag)),
    column("Member", (row) => memberName(row.channel_details.node)),
    column("Connection", connection),
    column("State", (row) => badge(row.activity_status.replace("_", " "), row.active ? "good" : "")),
    numbers("Prefetch", (row) => row.prefetch_count || "no limit"),
    numbers("Unacked", (row) => (row.ack_required ? count(row.messages_unacknowledged) : "no acks")),
  ];
  const hidden = found.consumers - shown.length;
  const key = (row) => [row.channel_details.name, row.consumer_tag];
  if (hidden <= 0) return table(shown, { columns, key, empty: "It has no consumers." });
  return [shown.length > 0 && table(shown, { columns, key }), h("p.empty", `${plural(hidden, "consumer")} not shown.`)];
}
