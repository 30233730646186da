import { get, put, remove } from "../api.js";
import { h } from "../dom.js";
import { ask, dangerButton, textField, vhostField } from "../forms.js";
import { go } from "../place.js";
import { session } from "../session.js";
import { actions, column, table } from "../table.js";
import { button, card, code, heading, muted } from "../widgets.js";
import { editUser, tagBadges } from "./users.js";

const PLAIN = {
  title: "Permissions",
  noun: "permission",
  resource: "permissions",
  rights: { configure: "Configure", write: "Write", read: "Read" },
  note: "Regular expressions for the names of queues and exchanges. An empty one allows nothing.",
  empty: "This user can enter no virtual host.",
  loss: "The user's connections to that virtual host are closed.",
};
const TOPIC = {
  title: "Topic permissions",
  noun: "topic permission",
  resource: "topic-permissions",
  rights: { write: "Write", read: "Read" },
  note: "Regular expressions for the routing keys on one topic exchange.",
  empty: "No routing keys are restricted.",
  loss: "The user may then use any routing key on that exchange.",
};

export async function user({ name = "" }) {
  const [found, ...cards] = await Promise.all([
    get(["users", name]),
    permissions(name, PLAIN),
    permissions(name, TOPIC),
  ]);
  const deletion = () => ({
    note: name === session.name ? "This is the user that you are logged in as." : "The user's connections are closed.",
    submit: () => remove(["users", name]).then(() => go("users")),
    done: "The user is deleted.",
  });
  const buttons = [button("Edit", () => editUser(found)), dangerButton("Delete", name, deletion)];
  return [heading(name, ["A user ", tagBadges(found)], buttons), cards];
}

async function permissions(name, kind) {
  const pathOf = (row) => [kind.resource, row.vhost, name, ...(kind === TOPIC ? [row.exchange] : [])];
  const removal = (row) => ({
    note: kind.loss,
    submit: () => remove(pathOf(row)),
    done: `The ${kind.noun} is removed.`,
  });
  const columns = [
    column("Virtual host", (row) => h("span.name", row.vhost)),
    kind === TOPIC && column("Exchange", (row) => h("span.name", row.exchange)),
    ...Object.entries(kind.rights).map(([right, title]) =>
      column(title, (row) => (row[right] ? code(row[right]) : muted("nothing"))),
    ),
    actions((row) => [
      button("Edit", () => edit(name, kind, row)),
      dangerButton("Remove", `the ${kind.noun} in ${row.vhost}`, () => removal(row)),
    ]),
  ];
  const list = table(await get(["users", name, kind.resource]), { columns, key: pathOf, empty: kind.empty });
  return card(
    kind.title,
    list,
    button(`Set a ${kind.noun}`, () => edit(name, kind)),
  );
}

function edit(name, kind, row) {
  const rights = Object.entries(kind.rights).map(([right, label]) => [
    right,
    textField(label, { value: row?.[right] ?? ".*" }),
  ]);
  ask({
    title: `The ${kind.noun} of ${name}${row ? ` in ${row.vhost}` : ""}`,
    note: kind.note,
    fields: {
      vhost: !row && vhostField(),
      exchange: !row && kind === TOPIC && textField("Exchange", { value: "amq.topic", required: true }),
      ...Object.fromEntries(rights),
    },
    verb: "Save",
    submit: ({ vhost = row.vhost, ...body }) => put([kind.resource, vhost, name], { ...row, ...body }),
    done: `The ${kind.noun} is saved.`,
  });
}
