import { create, get, put, remove } from "../api.js";
import { h } from "../dom.js";
import { count, plural, rate, rateOf } from "../format.js";
import { ask, choiceField, dangerButton, nameField, textField } from "../forms.js";
import { may } from "../session.js";
import { actions, column, numbers, pagedTable } from "../table.js";
import { button, heading, link, pairs } from "../widgets.js";

export async function vhosts() {
  const limits = await get(["vhost-limits"]);
  const columns = [
    column("Name", (row) => link(row.name, "queues", { vhost: row.name }), "name"),
    column("Description", (row) => h("span.name", row.description)),
    column("Default queue type", (row) => row.default_queue_type),
    column("Limits", (row) => pairs(limits.find(({ vhost }) => vhost === row.name)?.value)),
    numbers("Messages", (row) => count(row.messages), "messages"),
    numbers("In", (row) => rate(rateOf(row.message_stats, "publish"))),
    numbers("Out", (row) => rate(rateOf(row.message_stats, "deliver_get"))),
    may("administrator") && actions((row) => [button("Edit", () => edit(row)), deleteButton(row)]),
  ];
  return [
    heading("Virtual hosts", null, may("administrator") && button("Add a virtual host", () => edit(), "primary")),
    h("section.card", await pagedTable(["vhosts"], { columns, empty: "You have a permission in none." })),
  ];
}

function edit(row) {
  ask({
    title: row ? `Edit ${row.name}` : "Add a virtual host",
    fields: {
      name: !row && nameField(),
      description: textField("Description", { value: row?.description }),
      default_queue_type: choiceField("Default queue type", ["classic", "quorum", "stream"], row?.default_queue_type),
    },
    verb: "Save",
    submit: ({ name = row.name, ...body }) => (row ? put : create)(["vhosts", name], body),
    done: "The virtual host is saved.",
  });
}

function deleteButton({ name, messages }) {
  const submit = ({ typed }) => {
    if (typed !== name) throw new Error(`that is not '${name}'`);
    return remove(["vhosts", name]);
  };
  return dangerButton("Delete", name, () => ({
    note: `All its queues, exchanges and policies go with it, and ${plural(messages, "message")}.`,
    fields: { typed: textField("Type its name", { required: true }) },
    submit,
    done: "The virtual host is deleted.",
  }));
}
