// The API's token. It lasts as long as the tab, unless the user asks for longer.

import { h } from "./dom.js";

const key = "harness.token";

// A browser that is set to block site data throws at the mere mention of its storage.
export function stored(use) {
  try {
    return use();
  } catch {
    return null;
  }
}

export let token = stored(() => sessionStorage.getItem(key) ?? localStorage.getItem(key));

export function forgetToken() {
  token = null;
  stored(() => [sessionStorage, localStorage].forEach((storage) => storage.removeItem(key)));
}

// askForToken shows a form in parent, and resolves once a token has been entered.
export function askForToken(parent) {
  const refused = Boolean(token);
  forgetToken();
  const input = h("input", { id: "token", type: "password", required: true, autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox" });
  const form = h(
    "form.card.sign-in",
    h("h1", "Sign in"),
    h("p.muted", "This API needs a token: the one under ", h("code", "api_auth"), " in its configuration file."),
    refused && h("p.note.bad", { role: "alert" }, "That token was not accepted."),
    h("label.field", "Token", input),
    h("label.check", remember, "Remember it on this device"),
    h("button.primary", "Sign in"),
  );
  parent.replaceChildren(form);
  input.focus();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      token = input.value.trim();
      stored(() => (remember.checked ? localStorage : sessionStorage).setItem(key, token));
      resolve();
    };
  });
}
