// The dialog that gives one key a limit of its own.

import { call, get, orNull, rulePath } from "./api.js";
import { $, onSubmit } from "./dom.js";
import { keyName } from "./format.js";

// What the open dialog edits, and the version of the override that it replaces.
let target;

export async function openOverride({ rule, key, limit, rule_limit: ruleLimit }) {
  const path = `${rulePath(rule)}/override`;
  const current = await get(path, { key }).catch(orNull);
  target = { path, key, kind: ruleLimit.kind, version: current?.version };
  $("override-title").textContent = `Override ${keyName(key)}`;
  $("override-note").textContent =
    `Its limit is ${limit.text}.` +
    (current ? " This replaces its override." : "") +
    (key.includes("*") ? " The key holds a *, so the override is a pattern and applies to every key that matches." : "");
  $("override-limit").value = "";
  $("override-limit").placeholder = { quota: "50000/day", concurrency: "100" }[ruleLimit.kind] ?? "5000/s";
  $("override-error").textContent = "";
  $("override-dialog").showModal();
}

function limitSpec(kind, text) {
  if (text.toLowerCase() === "unlimited") return { limit: text };
  if (kind !== "concurrency") return kind === "quota" ? { quota: text } : { limit: text };
  if (!/^\d+$/.test(text)) throw new Error("Give a whole number of permits.");
  return { concurrency: Number(text) };
}

onSubmit($("override-form"), async () => {
  const { path, key, kind, version } = target;
  try {
    const json = { ...limitSpec(kind, $("override-limit").value.trim()), for: $("override-for").value };
    await call("PUT", path, { query: { key }, json, version });
    $("override-dialog").close();
  } catch (error) {
    $("override-error").textContent = error.status === 412 ? "Someone else has just changed this override. Cancel, and look again." : error.message;
  }
});

$("override-cancel").addEventListener("click", () => $("override-dialog").close());
