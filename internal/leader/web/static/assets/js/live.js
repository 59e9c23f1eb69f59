// The Live view: every rule's traffic, one rule's top keys, and one of its keys.

import { get } from "./api.js";
import { meter, record, sparkline } from "./chart.js";
import { $, html, onSubmit } from "./dom.js";
import { count, keyName, plural } from "./format.js";
import { watchKey } from "./key.js";
import { poll } from "./poll.js";
import { link, route } from "./route.js";
import { matching, renderList, renderTable } from "./widgets.js";

const topKeys = 20;

// The last totals, and by rule the rates between successive ones.
let totals = { rules: [] };
let rates = new Map();

onSubmit($("key-form"), () => {
  location.hash = link("live", { rule: route().rule, key: $("key-input").value });
  $("key-input").value = "";
});

export function showLive(signal, rule, key) {
  $("key-view").hidden = rule === null;
  $("live-filter").oninput = () => showRules(rule);
  poll(signal, 1000, () => get("totals"), (next) => {
    recordRates(next);
    showRules(rule);
    $("no-rules").hidden = rule !== null || next.rules.length > 0;
    if (rule === null && next.rules.length) location.replace(link("live", { rule: busiest(next.rules).rule }));
  });
  if (rule === null) return;

  // With no key named, the busiest is shown, and the empty key until there is one.
  watchKey(signal, rule, key ?? "");
  poll(signal, 2000, () => get("top", { rule, n: topKeys }), (top) => {
    $("ranking").onchange = () => showTop(top, key);
    showTop(top, key);
    if (key === null && top.busiest.length) location.replace(link("live", { rule, key: top.busiest[0].key }));
  });
}

const cost = (rule) => rule.admitted + rule.refused;

const busiest = (rules) => rules.reduce((best, rule) => (cost(rule) > cost(best) ? rule : best));

function recordRates(next) {
  const seconds = (next.clock_ms - totals.clock_ms) / 1000;
  // Totals start again with each term, and a very short span gives a noisy rate.
  const sameTerm = next.term === totals.term && seconds >= 0;
  if (sameTerm && seconds < 0.5) return;
  const before = new Map(sameTerm ? totals.rules.map((rule) => [rule.rule, rule]) : []);
  rates = new Map(next.rules.map(({ rule }) => [rule, rates.get(rule) ?? []]));
  for (const now of next.rules) {
    const then = before.get(now.rule);
    const rate = (field) => Math.max(0, now[field] - then[field]) / seconds;
    if (then) record(rates.get(now.rule), { admitted: rate("admitted"), refused: rate("refused") });
  }
  totals = next;
}

function showRules(chosen) {
  renderList($("live-rules"), matching(totals.rules, $("live-filter"), (rule) => rule.rule), ({ rule, limit, keys }) => {
    const samples = rates.get(rule);
    const last = samples.at(-1);
    return html(
      "a",
      { href: link("live", { rule }), "aria-current": rule === chosen, title: `${rule}: ${limit.text}, ${plural(keys, "live key")}` },
      html("b", {}, rule),
      sparkline(samples),
      html("small", {}, limit.text),
      html("small", {}, last ? `${count(last.admitted)}/s in all` : ""),
    );
  });
}

// The keys as last shown. They keep their places while someone is aiming at one.
let order = [];

function showTop(top, chosen) {
  const keys = [...top[$("ranking").value]];
  const place = ({ key }) => (order.includes(key) ? order.indexOf(key) : order.length);
  if ($("top").matches(":hover, :has(:focus-visible)")) keys.sort((a, b) => place(a) - place(b));
  order = keys.map(({ key }) => key);

  const most = Math.max(...keys.map((key) => key.admitted_per_second + key.refused_per_second));
  const rows = keys.map(({ rule, key, admitted_per_second: admitted, refused_per_second: refused }) => [
    html("a", { href: link("live", { rule, key }), "aria-current": key === chosen, title: key }, keyName(key)),
    meter([["admitted", admitted], ["refused", refused]], most),
    count(admitted),
    html("span", { class: refused ? "bad" : "muted" }, count(refused)),
  ]);
  renderTable($("top"), ["Key", "", "Admitted", "Refused"], rows, "None in the last few seconds.");
}
