// The Rules view. The server checks the text as it is typed, with a dry run.

import { call, get } from "./api.js";
import { describeFailure, describeHistory, describeNotes, describePreview } from "./changes.js";
import { selectLine, setText } from "./code.js";
import { $, html, onSubmit, render } from "./dom.js";
import { Draft, readRule } from "./draft.js";
import { plural } from "./format.js";
import { attempt } from "./notices.js";
import { poll } from "./poll.js";
import { link } from "./route.js";
import { isAdmin } from "./session.js";
import { matching, renderList } from "./widgets.js";

const typingPause = 250;

// By name. Unsaved text outlasts a visit to another rule or view.
const drafts = new Map();
let draft = null;
let listed = [];
let checkTimer;

export function showEditor(signal, name) {
  draft = null;
  $("editor").hidden = true;
  $("no-editor").hidden = name !== null;
  $("new-name").oninput = () => showNames(name);
  poll(signal, 5000, () => get("rules"), ({ rules }) => {
    listed = rules;
    showNames(name);
  });
  if (name === null) return;
  attempt("action", async () => {
    const found = drafts.get(name)?.edited ? drafts.get(name) : new Draft(name, await readRule(name));
    if (!signal.aborted) open(found);
  });
}

function showNames(chosen) {
  renderList($("rule-names"), matching(listed, $("new-name"), (rule) => rule.name), ({ name, source, limit, overrides }) =>
    html(
      "a",
      { href: link("rules", { rule: name }), "aria-current": name === chosen, title: name },
      html("b", {}, name),
      html("small", {}, source === "file" ? "file" : ""),
      html("small", {}, limit.text),
      html("small", {}, overrides ? plural(overrides, "override") : ""),
    ),
  );
}

function origin({ fromFile, version }) {
  if (fromFile) return "It belongs to the leader's rules file: edit it there. Its keys can be overridden in the Live view.";
  if (!isAdmin()) return "This token can try out changes, but not save them.";
  return version ? "A saved change takes effect at once, and keeps what keys have spent." : "This rule does not exist yet.";
}

function open(next, message) {
  draft = next;
  drafts.set(draft.name, draft);
  $("editor").hidden = false;
  $("conflict").hidden = true;
  render($("rule-title"), draft.name);
  render($("rule-source"), origin(draft.base));
  render($("history"));
  setText(draft.text);
  $("text").readOnly = Boolean(draft.base.fromFile);
  $("delete").disabled = !draft.base.version || Boolean(draft.base.fromFile);
  check(message);
  attempt("action", async () => {
    const history = await get("history", { prefix: next.name });
    if (draft === next) render($("history"), describeHistory(next.name, history));
  });
}

async function check(message = "No edits.") {
  const [checked, { text, base }] = [draft, draft];
  const stale = () => draft !== checked || draft.text !== text || draft.base !== base;
  $("revert").disabled = !draft.edited;
  $("save").disabled = true;
  $("text").ariaInvalid = null;
  if (!draft.edited && base.version) return render($("verdict"), html("p", { class: "muted" }, message));
  try {
    const preview = await (isAdmin() ? draft.preview() : call("POST", "validate", { yaml: text }));
    if (stale()) return;
    render($("verdict"), isAdmin() ? describePreview(preview) : html("p", { class: "good" }, "Valid."), describeNotes(preview.notes));
    $("save").disabled = !preview.rules?.length;
  } catch (error) {
    if (!stale()) await showFailure(error);
  }
}

async function showFailure(error) {
  render($("verdict"), describeFailure(error));
  $("text").ariaInvalid = error.status === 400 ? "true" : null;
  // A failure that is not the text's fault can be tried again.
  $("save").disabled = error.status < 500;
  if (error.status === 412) await attempt("action", () => showConflict(draft));
}

async function showConflict(mine) {
  const theirs = await readRule(mine.name);
  if (draft !== mine) return;
  $("theirs").textContent = theirs.version ? theirs.text : "They deleted it.";
  $("conflict").hidden = false;
  const resolve = (next) => {
    open(next);
    $("text").focus();
  };
  $("take-theirs").onclick = () => resolve(new Draft(mine.name, theirs));
  $("keep-mine").onclick = () => resolve(Object.assign(mine, { base: theirs }));
}

// Makes an edit, and then shows the rule as it is stored.
async function commit(edit) {
  const [mine, { name, text }] = [draft, draft];
  $("save").disabled = true;
  try {
    const { revision, notes = [] } = await edit();
    const stored = new Draft(name, await readRule(name));
    if (mine.text !== text) stored.text = mine.text; // typed meanwhile
    drafts.set(name, stored);
    if (draft !== mine) return;
    if (stored.base.version) open(stored, [`Saved as revision ${revision}.`, ...notes].join(" "));
    else location.hash = "#rules";
    listed = (await get("rules")).rules;
    showNames(draft?.name);
  } catch (error) {
    if (draft === mine) await showFailure(error);
    else await attempt("action", () => Promise.reject(error));
  }
}

$("text").addEventListener("input", () => {
  draft.text = $("text").value;
  $("save").disabled = true;
  clearTimeout(checkTimer);
  checkTimer = setTimeout(() => draft && check(), typingPause);
});
$("text").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("save").click();
});
$("verdict").addEventListener("click", ({ target }) => target.dataset.line && selectLine(Number(target.dataset.line)));
$("save").addEventListener("click", () => commit(draft.save));
$("delete").addEventListener("click", () => confirm(`Delete “${draft.name}”? Calls that name it will fail.`) && commit(draft.delete));
$("revert").addEventListener("click", () => open(new Draft(draft.name, draft.base)));
onSubmit($("new-rule"), () => {
  location.hash = link("rules", { rule: $("new-name").value.trim() });
  $("new-name").value = "";
});
addEventListener("beforeunload", (event) => [...drafts.values()].some(({ edited }) => edited) && event.preventDefault());
