// Forms. They open in a dialog, outside the view, where no refresh can touch them.

import { parseJson } from "./api.js";
import { h, update } from "./dom.js";
import { place } from "./place.js";
import { session } from "./session.js";
import { button } from "./widgets.js";

const NOTICE_MS = 5000;
let noticeTimer;

// A field is {node, read}. Its options are a `hint`, and attributes of the input.

function field(label, input, hint, read) {
  const caption = h("span", label);
  const parts = input.type === "checkbox" ? h("label.check", input, caption) : h("label", caption, input);
  return { node: h("div.field", parts, hint && h("small.muted", hint)), read };
}

export function textField(label, { hint, ...attributes } = {}) {
  const input = h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
  return field(label, input, hint, () => (input.type === "number" ? input.valueAsNumber : input.value));
}

export const nameField = () => textField("Name", { required: true });
export const numberField = (label, options) => textField(label, { type: "number", required: true, ...options });

export function checkField(label, checked = false, hint = null) {
  const input = h("input", { type: "checkbox", checked });
  return field(label, input, hint, () => input.checked);
}

export function choiceField(label, choices, chosen, hint) {
  const options = choices.map((value) => h("option", { value, selected: value === chosen }, value));
  const input = h("select", { required: true }, options);
  return field(label, input, hint, () => input.value);
}

export const vhostField = () => choiceField("Virtual host", session.vhosts, place().params.vhost);

export function areaField(label, { hint, value, ...attributes } = {}) {
  const input = h("textarea", { rows: 2, spellcheck: "false", ...attributes }, value);
  return field(label, input, hint, () => input.value);
}

/** Left empty, it gives an empty object. */
export function jsonField(label, { value, ...options } = {}) {
  const { node, read } = areaField(label, { ...options, value: value && JSON.stringify(value, null, 2) });
  const parse = () => {
    try {
      return parseJson(read().trim() || "{}");
    } catch (error) {
      throw new Error(`${label}: this is not JSON (${error.message})`);
    }
  };
  return { node, read: parse };
}

/** `submit` gets the values under the names of `fields`. What it gives, or the reason that it throws, is shown. */
export function form({ fields = {}, verb, style = "primary", submit, cancel }) {
  const given = Object.entries(fields).filter(([, each]) => each);
  const problem = h("p.problem", { role: "alert" });
  const result = h("div.result", { role: "status" });
  const onsubmit = async (event) => {
    event.preventDefault();
    if (node.hasAttribute("aria-busy")) return;
    node.setAttribute("aria-busy", "true");
    problem.replaceChildren();
    result.replaceChildren();
    try {
      update(result, await submit(Object.fromEntries(given.map(([name, each]) => [name, each.read()]))));
    } catch (error) {
      problem.append(error.message);
    }
    node.removeAttribute("aria-busy");
  };
  const buttons = h("div.actions", cancel, h(`button.${style}`, verb));
  const node = h(
    "form",
    { onsubmit },
    given.map(([, each]) => each.node),
    problem,
    buttons,
    result,
  );
  return node;
}

/** With `done`, success closes the dialog and shows that notice. Without, it stays open with the result. */
export function ask({ title, note, done, submit, ...options }) {
  const close = () => dialog.close();
  const act = async (values) => {
    let result;
    try {
      result = await submit(values);
    } catch (error) {
      if (!dialog.open) notify(error.message);
      throw error;
    }
    dispatchEvent(new Event("acted"));
    if (!done) return result;
    close();
    notify(done);
  };
  const body = form({ ...options, submit: act, cancel: button(done ? "Cancel" : "Close", close) });
  const dialog = h("dialog", { "aria-label": title }, h("h2.name", title), note && h("p.muted", note), body);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return body;
}

/** A button that asks before it destroys something. */
export function dangerButton(verb, subject, options) {
  return button(verb, () => ask({ title: `${verb} ${subject}?`, verb, style: "danger", ...options() }), "danger");
}

function notify(message) {
  const notice = document.getElementById("notice");
  notice.replaceChildren(message);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), NOTICE_MS);
}
