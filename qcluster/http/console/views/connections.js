import { call, headerText } from "../api.js";
import { memberName } from "../cluster.js";
import { h } from "../dom.js";
import { byteRate, count, duration } from "../format.js";
import { dangerButton, textField } from "../forms.js";
import { go } from "../place.js";
import { may, session } from "../session.js";
import { actions, column, numbers, pagedTable, vhostColumn } from "../table.js";
import { badge, heading, link, stateBadge } from "../widgets.js";

export async function connections({ vhost }) {
  const client = (row) => [
    link(row.name, "connection", { name: row.name }),
    h("div.muted.name", row.user_provided_name),
  ];
  const columns = [
    column("Connection", client, "name"),
    column("User", (row) => h("span.name", row.user), "user"),
    vhostColumn(),
    column("Member", (row) => memberName(row.node), "node"),
    column("Protocol", (row) => [row.protocol, " ", row.ssl && badge("TLS", "good")], "protocol"),
    column("State", (row) => stateBadge(row.state), "state"),
    numbers("Channels", (row) => count(row.channels), "channels"),
    numbers("In", (row) => byteRate(row, "recv_oct"), "recv_oct_details.rate"),
    numbers("Out", (row) => byteRate(row, "send_oct"), "send_oct_details.rate"),
    numbers("Age", (row) => duration(Date.now() - row.connected_at)),
    actions((row) => closeButton(row)),
  ];
  const path = vhost ? ["vhosts", vhost, "connections"] : ["connections"];
  const options = { columns, byVhost: true, filter: "Filter by address", empty: "There are no connections." };
  return [
    heading("Connections", !may("monitoring") && "Only your own are shown."),
    h("section.card", await pagedTable(path, options)),
  ];
}

export function closeButton({ name, user }, thenView) {
  const submit = async ({ reason }) => {
    await call("DELETE", ["connections", name], { headers: { "X-Reason": headerText(reason) } });
    if (thenView) go(thenView);
  };
  const options = () => ({
    note: "Its unacknowledged messages are requeued.",
    fields: { reason: textField("Reason", { hint: "The client is told this." }) },
    submit,
    done: "The connection is closed.",
  });
  return (may("administrator") || user === session.name) && dangerButton("Close", name, options);
}
