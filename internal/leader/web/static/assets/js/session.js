// Who is looking: asks for a token when the server needs one.

import { events, get, token } from "./api.js";
import { $, onSubmit } from "./dom.js";
import { notify } from "./notices.js";

const retryAfter = 2000;

export const isAdmin = () => document.body.dataset.role === "admin";

// Calls onChange(true) whenever the API can be used, and onChange(false) when
// it no longer can.
export function startSession(onChange) {
  const dialog = $("sign-in");

  function ask(problem) {
    token.forget();
    onChange(false);
    $("token-error").textContent = problem;
    if (!dialog.open) dialog.showModal();
  }

  async function identify() {
    try {
      const caller = await get("whoami");
      document.body.dataset.role = caller.role;
      $("sign-out").textContent = `Sign out ${caller.name} (${caller.role})`;
      $("sign-out").hidden = !token.get();
      dialog.close();
      notify("session", null);
      onChange(true);
    } catch (error) {
      if (error.status === 403) ask("That token may not read. Use one with the read or the admin role.");
      else if (error.status !== 401) {
        notify("session", error.message);
        setTimeout(identify, retryAfter);
      }
    }
  }

  events.addEventListener("unauthorized", () => {
    if (token.get()) ask("The server does not accept that token.");
    else if (!dialog.open) ask("");
  });
  onSubmit($("token-form"), () => {
    const text = $("token").value.trim();
    $("token").value = "";
    if (!/^[!-~]+$/.test(text)) return ask("A token is printable ASCII, with no spaces.");
    token.set(text);
    identify();
  });
  $("sign-out").addEventListener("click", () => {
    token.forget();
    location.reload();
  });
  $("plaintext").hidden = isSecureContext;
  identify();
}
