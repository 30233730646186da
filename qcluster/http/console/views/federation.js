import { remove } from "../api.js";
import { memberName } from "../cluster.js";
import { h } from "../dom.js";
import { count, duration } from "../format.js";
import { ask } from "../forms.js";
import { may } from "../session.js";
import { actions, column, numbers, pagedTable, vhostColumn } from "../table.js";
import { badge, button, card, exchangeLink, heading, muted, queueLink, stateBadge } from "../widgets.js";
import { upstreamCards } from "./upstreams.js";

export async function federation() {
  const cards = await Promise.all([may("monitoring") && links(), may("policymaker") && upstreamCards()]);
  return [
    heading("Federation", "A policy with federation-upstream or federation-upstream-set makes the links."),
    cards,
  ];
}

async function links() {
  const since = (time) => duration(Date.now() - Date.parse(time));
  const local = (row) => [
    (row.type === "queue" ? queueLink : exchangeLink)(row.vhost, row[row.type]),
    " ",
    badge(row.type),
  ];
  const upstream = (row) => [
    h("span.name", row.upstream, muted(": "), row[`upstream_${row.type}`]),
    h("div.name.muted", row.uri),
  ];
  const status = (row) => [
    stateBadge(row.status),
    row.blocked && [" ", badge("blocked", "warn")],
    row.timestamp && muted(` for ${since(row.timestamp)}`),
    h("div.name.error", row.error),
  ];
  const columns = [
    column("To", local),
    vhostColumn(),
    column("From upstream", upstream, "upstream"),
    column("Status", status, "status"),
    column("Member", (row) => memberName(row.node), "node"),
    numbers("Forwarded", (row) => count(row.forwarded), "forwarded"),
    numbers("In flight", (row) => count(row.in_flight), "in_flight"),
    numbers("Last message", (row) => (row.last_message_at ? `${since(row.last_message_at)} ago` : muted("none"))),
    may("policymaker") && actions((row) => button("Restart", () => restart(row))),
  ];
  const options = { id: "links-", columns, filter: null, key: (row) => [row.vhost, row.id], empty: "There are none." };
  return card("Links", await pagedTable(["federation-links"], options));
}

function restart(row) {
  ask({
    title: `Restart the link from ${row.upstream} to ${row[row.type]}?`,
    note: "Messages in flight may come twice.",
    verb: "Restart",
    submit: () => remove(["federation-links", "vhost", row.vhost, row.id, row.node, "restart"]),
    done: "The link is restarting.",
  });
}
