import { forgetLogin, get, keepLogin } from "../api.js";
import { h } from "../dom.js";
import { form, textField } from "../forms.js";

/** `reason` says why the last login ended, if the user did not end it. */
export function login(reason, enter) {
  const fields = {
    user: textField("User", { required: true, autocomplete: "username" }),
    password: textField("Password", { type: "password", autocomplete: "current-password" }),
  };
  const submit = async ({ user, password }) => {
    keepLogin(user, password);
    try {
      await get(["whoami"]);
    } catch (error) {
      forgetLogin();
      throw error;
    }
    enter();
  };
  const body = form({ fields, verb: "Log in", submit });
  body.querySelector(".problem").append(reason ?? "");
  return h("section.card.login", h("h1.brand", h("img", { src: "console/icon.svg", alt: "" }), "qcluster"), body);
}
