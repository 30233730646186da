// Federation's upstreams and their sets, which are parameters.

import { create, put, remove } from "../api.js";
import { h } from "../dom.js";
import { areaField, ask, dangerButton, jsonField, nameField, vhostField } from "../forms.js";
import { may } from "../session.js";
import { actions, column, pagedTable, vhostColumn } from "../table.js";
import { button, card, pairs } from "../widgets.js";

const UPSTREAMS = {
  title: "Upstreams",
  noun: "upstream",
  component: "federation-upstream",
  columns: [
    column("URI", ({ value }) =>
      h(
        "ul.pairs",
        [value.uri].flat().map((uri) => h("li", uri)),
      ),
    ),
    column("Settings", ({ value: { uri, ...settings } }) => pairs(settings)),
  ],
  fields: ({ uri, ...settings } = {}) => ({
    uris: areaField("URI", {
      value: [uri ?? []].flat().join("\n"),
      required: true,
      placeholder: "amqp://user:password@host",
      hint: "One to a line. A password that shows as **** must be typed again.",
    }),
    settings: jsonField("Settings", { value: uri && settings, rows: 4, placeholder: '{"expires": 3600000}' }),
  }),
  toValue: ({ uris, settings }) => {
    const list = uris.trim().split(/\s*\n\s*/);
    return { ...settings, uri: list.length > 1 ? list : list[0] };
  },
};
const SETS = {
  title: "Upstream sets",
  noun: "upstream set",
  component: "federation-upstream-set",
  columns: [column("Upstreams", ({ value }) => value.map((entry) => h("div", pairs(entry))))],
  fields: (value) => ({
    entries: jsonField("Upstreams", { value, rows: 5, required: true, placeholder: '[{"upstream": "paris"}]' }),
  }),
  toValue: ({ entries }) => entries,
};

export const upstreamCards = () => Promise.all([UPSTREAMS, SETS].map(list));

async function list(kind) {
  const deletion = (row) => ({
    note: "Its links end, and delete their queues upstream with the messages that wait there.",
    submit: () => remove(["parameters", kind.component, row.vhost, row.name]),
    done: `The ${kind.noun} is deleted.`,
  });
  const buttons = (row) => [
    button("Edit", () => edit(kind, row)),
    dangerButton("Delete", row.name, () => deletion(row)),
  ];
  const columns = [
    column("Name", (row) => h("b.name", row.name), "name"),
    vhostColumn(),
    ...kind.columns,
    may("administrator") && actions(buttons),
  ];
  const options = { id: `${kind.component}-`, columns, empty: "There are none." };
  const content = await pagedTable(["parameters", kind.component], options);
  return card(kind.title, content, may("administrator") && button(`Add an ${kind.noun}`, () => edit(kind)));
}

function edit(kind, row) {
  ask({
    title: row ? `Edit ${row.name}` : `Add an ${kind.noun}`,
    fields: { name: !row && nameField(), vhost: !row && vhostField(), ...kind.fields(row?.value) },
    verb: "Save",
    submit: ({ vhost = row.vhost, name = row.name, ...values }) =>
      (row ? put : create)(["parameters", kind.component, vhost, name], { value: kind.toValue(values) }),
    done: `The ${kind.noun} is saved.`,
  });
}
