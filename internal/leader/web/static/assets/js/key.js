// One key: whether and why it is refused, and its use against its limit.

import { call, get } from "./api.js";
import { drawChart, record, usageSeries } from "./chart.js";
import { $, html, render } from "./dom.js";
import { count, keyName, moment } from "./format.js";
import { attempt } from "./notices.js";
import { openOverride } from "./override.js";
import { poll } from "./poll.js";
import { showShares } from "./shares.js";
import { badge, tile } from "./widgets.js";

// The samples of the key that was last watched, which outlast a visit to another view.
let watched = { rule: null, key: null, samples: [] };

function startAfresh(rule, key) {
  watched = { rule, key, samples: [] };
  render($("key-title"), rule);
  render($("key-why"), "…");
  for (const id of ["tiles", "usage-chart", "usage-legend", "shares-chart", "shares-legend", "hosts"]) render($(id));
  $("refill").disabled = $("override").disabled = true;
}

export function watchKey(signal, rule, key) {
  if (watched.rule !== rule || watched.key !== key) startAfresh(rule, key);
  poll(signal, 500, () => get("explain", { rule, key }), show);
}

function show(state) {
  const { rule, key, limit } = state;
  // These kinds do not refill steadily, so a share is a stock of tokens and has no rate.
  const stocked = limit.kind === "quota" || limit.kind === "strict";
  const hosts = state.hosts.map((host) => (stocked ? { ...host, share: host.cap } : host));
  const { samples } = watched;
  record(samples, {
    admitted: state.admitted_per_second,
    refused: state.refused_per_second,
    rate: limit.per_second,
    permits: limit.burst,
    shares: new Map(hosts.map((host) => [host.id, host])),
  });
  render($("key-title"), html("span", { class: "muted" }, rule, " / "), keyName(key), condition(state));
  render($("key-why"), reasons(state).filter(Boolean).join(" "));
  render($("tiles"), tiles(state));

  const rate = limit.per_second > 0 && { label: "Limit", tone: "limit", of: (sample) => sample.rate };
  const permits = limit.kind === "concurrency" && { label: "Limit", tone: "limit", of: (sample) => sample.permits };
  // Admitting above the line is right while a burst is spent, so the legend names it.
  const withBurst = rate && { ...rate, label: limit.kind === "bucket" ? `Limit (burst ${count(limit.burst)})` : "Limit" };
  const title = "Tokens a second admitted and refused in the last minute";
  drawChart($("usage-chart"), $("usage-legend"), { title, samples, series: usageSeries, limit: withBurst || null });
  showShares(samples, hosts, (!stocked && (rate || permits)) || null);
  render($("shares-unit"), permits ? "permits" : stocked ? "tokens held" : "tokens a second");

  $("refill").disabled = $("override").disabled = false;
  $("refill").onclick = () => attempt("action", () => call("POST", "reset", { json: { rule, key } }));
  $("override").onclick = () => attempt("action", () => openOverride(state));
}

function condition(state) {
  if (state.paused_ms > 0) return badge("warn", `Paused for ${count(state.paused_ms / 1000)} s`);
  if (state.level < 0) return badge("bad", "In debt");
  if (state.refused_per_second > 0) return state.shadow ? badge("warn", "Would be throttled") : badge("bad", "Throttled");
  return state.level === 0 && state.limit.kind !== "unlimited" ? badge("warn", "Used up") : badge("good", "Within its limit");
}

function reasons(state) {
  const origin = {
    rule: "the rule itself",
    key: "an override of this key",
    pattern: `the override “${state.override}”`,
    descriptor: "the Envoy descriptor",
  }[state.matched];
  const place = state.source === "file" ? "in the rules file" : "through the API";
  return [
    `${state.limit.text}, from ${origin}, set ${place}${state.expires ? `, until ${moment(state.expires)}` : ""}.`,
    state.turns && `It is refilled ${moment(state.turns)}.`,
    state.shadow && "The rule is a shadow: it counts refusals, but admits.",
    state.hashed && "The rule has no room for more keys, so this key shares a bucket with others.",
  ];
}

function tiles({ limit, level, admitted_per_second: admitted, refused_per_second: refused }) {
  const part = refused ? `, ${count((100 * refused) / (admitted + refused))}% of all` : "";
  const unit = limit.kind === "concurrency" ? "permits" : "tokens";
  const bounded = limit.kind !== "unlimited";
  return [
    tile("Admitted", count(admitted), "a second", "good"),
    tile("Refused", count(refused), `a second${part}`, refused > 0 && "bad"),
    limit.per_second ? tile("Limit", count(limit.per_second), "a second") : tile("Limit", bounded ? count(limit.burst) : "None", bounded && unit),
    bounded && tile("Left", count(level), `of ${count(limit.burst)} ${unit}`),
  ];
}
