import { get } from "../api.js";
import { memberName } from "../cluster.js";
import { byteRate, bytes, count, duration, rate, rateOf } from "../format.js";
import { column, numbers, pagedTable } from "../table.js";
import { badge, card, columns, facts, heading, pairs, stateBadge } from "../widgets.js";
import { closeButton } from "./connections.js";

const CHANNEL_COLUMNS = [
  column("Number", (row) => row.number, "number"),
  column("Mode", (row) => [row.confirm && badge("confirms"), row.transactional && badge("transactions")]),
  numbers("Consumers", (row) => count(row.consumer_count)),
  numbers("Prefetch", (row) => row.prefetch_count || "no limit"),
  numbers("Unacked", (row) => count(row.messages_unacknowledged), "messages_unacknowledged"),
  numbers("Unconfirmed", (row) => count(row.messages_unconfirmed)),
  numbers("Published", (row) => rate(rateOf(row.message_stats, "publish"))),
  numbers("Delivered", (row) => rate(rateOf(row.message_stats, "deliver_get"))),
];

export async function connection({ name = "" }) {
  const [found, channels] = await Promise.all([
    get(["connections", name]),
    pagedTable(["connections", name, "channels"], { columns: CHANNEL_COLUMNS, filter: null, empty: "It has none." }),
  ]);
  const details = facts({
    User: found.user,
    "Virtual host": found.vhost,
    Member: memberName(found.node),
    Protocol: found.protocol,
    "Logged in by": found.auth_mechanism,
    TLS: found.ssl_protocol ?? "no",
    Certificate: found.peer_cert_subject,
    Heartbeat: found.timeout ? `${found.timeout} s` : "off",
    Age: duration(Date.now() - found.connected_at),
    In: `${bytes(found.recv_oct)}, ${byteRate(found, "recv_oct")}`,
    Out: `${bytes(found.send_oct)}, ${byteRate(found, "send_oct")}`,
  });
  return [
    heading(name, [found.user_provided_name, " ", stateBadge(found.state)], closeButton(found, "connections")),
    columns(card("Details", details), card("What the client says of itself", pairs(found.client_properties))),
    card("Channels", channels),
  ];
}
