import { get, put } from "../api.js";
import { h } from "../dom.js";
import { rate, rateOf } from "../format.js";
import { ask, checkField, choiceField, jsonField, nameField, vhostField } from "../forms.js";
import { column, inVhost, numbers, pagedTable, vhostColumn } from "../table.js";
import { button, exchangeLink, features, heading } from "../widgets.js";

let types;

export async function exchanges() {
  const columns = [
    column("Name", (row) => exchangeLink(row.vhost, row.name), "name"),
    vhostColumn(),
    column("Type", (row) => [row.type, " ", features(row)], "type"),
    ...Object.entries({ In: "publish_in", Out: "publish_out" }).map(([title, name]) =>
      numbers(title, (row) => rate(rateOf(row.message_stats, name)), `message_stats.${name}_details.rate`),
    ),
  ];
  types ??= (await get(["overview"], { columns: "exchange_types" })).exchange_types.map((type) => type.name);
  return [
    heading("Exchanges", null, button("Declare an exchange", declare, "primary")),
    h("section.card", await pagedTable(inVhost("exchanges"), { columns, byVhost: true, empty: "There are none." })),
  ];
}

function declare() {
  ask({
    title: "Declare an exchange",
    fields: {
      name: nameField(),
      vhost: vhostField(),
      type: choiceField("Type", types, "direct"),
      durable: checkField("Durable", true),
      auto_delete: checkField("Delete when its last binding goes"),
      internal: checkField("Internal: only other exchanges may send to it"),
      arguments: jsonField("Arguments", { placeholder: '{"alternate-exchange": "unrouted"}' }),
    },
    verb: "Declare",
    submit: ({ vhost, name, ...body }) => put(["exchanges", vhost, name], body),
    done: "The exchange is declared.",
  });
}
