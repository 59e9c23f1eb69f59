// Small pieces that several views share.

import { html, render } from "./dom.js";
import { count } from "./format.js";

// Longer lists are narrowed with their filter.
const maxRows = 100;

export const badge = (tone, text) => html("span", { class: `badge ${tone}` }, text);

export const swatch = (tone) => html("span", { class: `swatch ${tone}` });

export const tile = (label, value, unit, tone) =>
  html("div", {}, html("dt", {}, label), html("dd", { class: tone }, value, unit && html("small", {}, unit)));

export function renderTable(table, headings, rows, whenEmpty) {
  const line = (content) => html("tr", {}, html("td", { colspan: headings.length, class: "empty" }, content));
  const cell = (content) => html("td", { title: typeof content === "string" && content }, content);
  const body = rows.slice(0, maxRows).map((cells) => html("tr", {}, cells.map(cell)));
  render(
    table,
    html("thead", {}, html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, heading)))),
    html("tbody", {}, body, !rows.length && line(whenEmpty), rows.length > maxRows && line(more(rows))),
  );
}

export function renderList(list, items, draw) {
  render(
    list,
    items.slice(0, maxRows).map((item) => html("li", {}, draw(item))),
    items.length > maxRows && html("li", { class: "empty" }, more(items)),
  );
}

const more = (items) => `and ${count(items.length - maxRows)} more`;

export function matching(items, filter, nameOf) {
  const text = filter.value.trim().toLowerCase();
  return items.filter((item) => nameOf(item).toLowerCase().includes(text));
}
