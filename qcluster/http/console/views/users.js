import { create, get, keepLogin, put } from "../api.js";
import { h } from "../dom.js";
import { ask, nameField, textField } from "../forms.js";
import { go } from "../place.js";
import { session } from "../session.js";
import { column, pagedTable } from "../table.js";
import { badge, button, heading, link, muted, pairs } from "../widgets.js";

const TAGS_HINT = "Any of management, monitoring, policymaker, administrator and impersonator, with commas between.";

export const tagBadges = (user) =>
  h(
    "span.badges",
    user.tags.map((tag) => badge(tag, "accent")),
  );

export async function users() {
  const permissions = await get(["permissions"], { columns: "user,vhost" });
  const vhostsOf = (row) => permissions.filter(({ user }) => user === row.name).map(({ vhost }) => vhost);
  const columns = [
    column("Name", (row) => link(row.name, "user", { name: row.name }), "name"),
    column("Tags", tagBadges),
    column("Virtual hosts", (row) => h("span.name", vhostsOf(row).join(", ") || muted("none"))),
    column("Password", (row) => (row.has_password ? "set" : muted("none"))),
    column("Limits", (row) => pairs(row.limits)),
  ];
  return [
    heading(
      "Users",
      null,
      button("Add a user", () => editUser(), "primary"),
    ),
    h("section.card", await pagedTable(["users"], { columns })),
  ];
}

/** Without `user`, it adds one. */
export function editUser(user) {
  const submit = async ({ name = user.name, password, tags }) => {
    if (!user) return create(["users", name], { password, tags }).then(() => go("user", { name }));
    await put(["users", name], { tags, ...(password && { password }) });
    if (password && name === session.name) keepLogin(name, password);
  };
  const hint = user ? "Leave it empty to keep the present one." : "Without one, the user needs a client certificate.";
  ask({
    title: user ? `Edit ${user.name}` : "Add a user",
    fields: {
      name: !user && nameField(),
      password: textField("Password", { type: "password", autocomplete: "new-password", hint }),
      tags: textField("Tags", { value: user?.tags.join(", "), hint: TAGS_HINT }),
    },
    verb: "Save",
    submit,
    done: "The user is saved.",
  });
}
