// What an edit would change, what is wrong with it, and what earlier ones changed.

import { html } from "./dom.js";
import { count, moment } from "./format.js";

const detail = (text) => html("div", { class: "detail" }, text);

const details = ({ details = [], more_details: more }) => [...details.map(detail), more > 0 && detail(`and ${count(more)} more`)];

export const describeNotes = (notes = []) => notes.map((note) => html("p", { class: "warn" }, note));

export function describePreview({ rules }) {
  if (!rules?.length) return [html("p", { class: "muted" }, "Valid, and the same as what is stored.")];
  return [html("p", { class: "good" }, rules[0].change === "added" ? "Valid. Saving adds the rule." : "Valid. Saving changes:"), ...details(rules[0])];
}

// A mistake with a line is a button that carries it as data-line.
export function describeFailure(error) {
  const mistakes = error.mistakes?.length ? error.mistakes : [error];
  const item = ({ line, message }) => html("li", { class: "bad" }, line ? html("button", { class: "link", "data-line": line }, message) : message);
  return html("ul", {}, mistakes.map(item));
}

export function describeHistory(name, { changes }) {
  const items = (changes ?? []).flatMap(({ revision, time, author, rules }) =>
    (rules ?? [])
      .filter((rule) => rule.name === name)
      .map((rule) => html("li", {}, html("div", { class: "muted" }, `Revision ${revision}, ${rule.change} by ${author}, ${moment(time)}`), details(rule))),
  );
  return items.length ? items.slice(0, 10) : html("li", { class: "muted" }, "No recent changes.");
}
