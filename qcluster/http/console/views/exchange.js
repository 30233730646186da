import { get, remove } from "../api.js";
import { rateChart } from "../chart.js";
import { checkField, dangerButton } from "../forms.js";
import { go } from "../place.js";
import { button, card, columns, exchangeName, facts, features, heading, settings } from "../widgets.js";
import { bindingsCard } from "./bindings.js";
import { publish } from "./messages.js";

export async function exchange({ vhost = "/", name: given }) {
  const name = exchangeName(given);
  const path = ["exchanges", vhost, name];
  const isDefault = name === exchangeName("");
  const asDestination = { vhost, destination: name, kind: "exchange" };
  const [found, outgoing, incoming] = await Promise.all([
    get(path),
    bindingsCard("Routes to", [...path, "bindings", "source"], isDefault ? null : { vhost, source: name }),
    !isDefault && bindingsCard("Receives from", [...path, "bindings", "destination"], asDestination),
  ]);
  const deletion = () => ({
    note: "Its bindings go with it.",
    fields: { "if-unused": checkField("Only if nothing is bound to it") },
    submit: (conditions) => remove(path, conditions).then(() => go("exchanges")),
    done: "The exchange is deleted.",
  });
  return [
    heading(
      name,
      [`An exchange in ${vhost} `, features(found)],
      !found.internal && button("Publish", () => publish(vhost, name), "primary"),
      !name.startsWith("amq.") && dangerButton("Delete", name, deletion),
    ),
    columns(
      rateChart(path, found.message_stats, { In: "publish_in", Out: "publish_out" }),
      card("Details", facts({ Type: found.type, ...settings(found) })),
    ),
    outgoing,
    incoming,
  ];
}
