// The warnings under the top bar. Each source has one, until it clears it.

import { $, html, render } from "./dom.js";

const bySource = new Map();

export function notify(source, text) {
  if (text) bySource.set(source, text);
  else bySource.delete(source);
  render($("notices"), [...new Set(bySource.values())].map((line) => html("p", { class: "notice" }, line)));
}

// Runs action, and shows its failure until source next succeeds.
export async function attempt(source, action) {
  try {
    await action();
    notify(source, null);
  } catch (error) {
    notify(source, error.status === 401 ? null : error.message);
  }
}
