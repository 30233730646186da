import { post, remove } from "../api.js";
import { ask, choiceField, dangerButton, jsonField, textField } from "../forms.js";
import { actions, column, pagedTable } from "../table.js";
import { badge, button, card, code, exchangeLink, pairs, queueLink } from "../widgets.js";

/** `end` is the end that they share: {vhost, source} or {vhost, destination, kind}. Without it, none can be added. */
export async function bindingsCard(title, path, end) {
  const isIncoming = Boolean(end?.destination);
  const columns = [
    isIncoming
      ? column("From", (row) => exchangeLink(row.vhost, row.source), "source")
      : column("To", target, "destination"),
    column("Routing key", (row) => code(row.routing_key), "routing_key"),
    column("Arguments", (row) => pairs(row.arguments)),
    // Those of the default exchange are built in.
    actions((row) => row.source && unbindButton(row)),
  ];
  const list = await pagedTable(path, {
    id: isIncoming ? "in-" : "out-",
    filter: isIncoming ? null : "Filter by destination",
    columns,
    key: pathOf,
    empty: "There are none.",
  });
  return card(title, list, end && button(isIncoming ? "Bind from an exchange" : "Bind a destination", () => bind(end)));
}

function target({ vhost, destination, destination_type: kind }) {
  return [(kind === "queue" ? queueLink : exchangeLink)(vhost, destination), " ", badge(kind)];
}

function pathOf(row) {
  return ["bindings", row.vhost, "e", row.source, row.destination_type[0], row.destination, row.properties_key];
}

function unbindButton(row) {
  return dangerButton("Unbind", `${row.destination} from ${row.source}`, () => ({
    note: `The routing key is '${row.routing_key}'.`,
    submit: () => remove(pathOf(row)),
    done: "The binding is removed.",
  }));
}

function bind(end) {
  ask({
    title: end.source ? `Bind from ${end.source}` : `Bind to ${end.destination}`,
    fields: {
      source: !end.source && textField("Exchange", { required: true }),
      destination: end.source && textField("Destination", { required: true }),
      kind: end.source && choiceField("Kind", ["queue", "exchange"]),
      key: textField("Routing key"),
      table: jsonField("Arguments", { placeholder: '{"x-match": "all", "region": "north"}' }),
    },
    verb: "Bind",
    submit: (values) => {
      const { vhost, source, kind, destination, key, table } = { ...end, ...values };
      return post(["bindings", vhost, "e", source, kind[0], destination], { routing_key: key, arguments: table });
    },
    done: "The binding is made.",
  });
}
