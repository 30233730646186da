import { create, put, remove } from "../api.js";
import { h } from "../dom.js";
import { ask, choiceField, dangerButton, jsonField, nameField, numberField, textField, vhostField } from "../forms.js";
import { may } from "../session.js";
import { actions, column, numbers, pagedTable, vhostColumn } from "../table.js";
import { button, card, code, heading, pairs } from "../widgets.js";

const QUEUE_KINDS = ["queues", "classic_queues", "quorum_queues", "streams"];
const KINDS = [
  {
    title: "Policies",
    addition: "Add a policy",
    resource: "policies",
    needs: "policymaker",
    targets: ["all", "exchanges", ...QUEUE_KINDS],
  },
  {
    title: "Operator policies",
    addition: "Add an operator policy",
    resource: "operator-policies",
    needs: "administrator",
    targets: QUEUE_KINDS,
  },
];

export async function policies() {
  const rule = "Of those that match a queue or exchange, the one with the highest priority applies.";
  return [heading("Policies", rule), await Promise.all(KINDS.map(list))];
}

async function list(kind) {
  const deletion = (row) => ({
    submit: () => remove([kind.resource, row.vhost, row.name]),
    done: "The policy is deleted.",
  });
  const buttons = (row) => [
    button("Edit", () => edit(kind, row)),
    dangerButton("Delete", row.name, () => deletion(row)),
  ];
  const columns = [
    column("Name", (row) => h("b.name", row.name), "name"),
    vhostColumn(),
    column("Pattern", (row) => code(row.pattern)),
    column("Applies to", (row) => row["apply-to"]),
    column("Definition", (row) => pairs(row.definition)),
    numbers("Priority", (row) => row.priority, "priority"),
    may(kind.needs) && actions(buttons),
  ];
  const content = await pagedTable([kind.resource], { id: `${kind.resource}-`, columns, empty: "There are none." });
  return card(kind.title, content, may(kind.needs) && button(kind.addition, () => edit(kind)));
}

function edit(kind, row) {
  const example = '{"max-length": 100000, "message-ttl": 60000}';
  ask({
    title: row ? `Edit ${row.name}` : kind.addition,
    fields: {
      name: !row && nameField(),
      vhost: !row && vhostField(),
      pattern: textField("Pattern", { value: row?.pattern, hint: "A regular expression, searched for in names." }),
      "apply-to": choiceField("Applies to", kind.targets, row?.["apply-to"]),
      priority: numberField("Priority", { value: row?.priority ?? 0 }),
      definition: jsonField("Definition", { value: row?.definition, rows: 5, required: true, placeholder: example }),
    },
    verb: "Save",
    submit: ({ vhost = row.vhost, name = row.name, ...body }) =>
      (row ? put : create)([kind.resource, vhost, name], body),
    done: "The policy is saved.",
  });
}
