// How a key's limit is split between hosts, now and over the last minute.

import { drawChart, meter } from "./chart.js";
import { $, html } from "./dom.js";
import { count } from "./format.js";
import { renderTable, swatch } from "./widgets.js";

// One for each host-N class of theme.css.
const colours = 7;

// The hosts that held most in the last minute, by name, and then the others as one.
function seriesOf(samples) {
  const held = new Map();
  for (const { shares } of samples) {
    for (const { id, name, share } of shares.values()) held.set(id, { id, name, sum: share + (held.get(id)?.sum ?? 0) });
  }
  const largest = [...held.values()].sort((a, b) => b.sum - a.sum).slice(0, colours);
  const series = largest
    .sort((a, b) => a.name.localeCompare(b.name) || a.id.localeCompare(b.id))
    .map(({ id, name }, i) => ({ id, label: name, tone: `host-${i}`, of: (sample) => sample.shares.get(id)?.share ?? 0 }));
  if (held.size <= colours) return series;

  const named = new Set(series.map(({ id }) => id));
  const rest = ({ shares }) => [...shares.values()].reduce((sum, host) => sum + (named.has(host.id) ? 0 : host.share), 0);
  const others = new Map(samples.map((sample) => [sample, rest(sample)]));
  return [...series, { label: `${count(held.size - colours)} others`, tone: "others", of: (sample) => others.get(sample) }];
}

export function showShares(samples, hosts, limit) {
  const series = seriesOf(samples);
  const note = series.length ? null : "No host has a share: the key is quiet, or its limit is too small to split.";
  drawChart($("shares-chart"), $("shares-legend"), { title: "Each host's share in the last minute", samples, series, limit, note });

  const whole = Math.max(limit?.of(samples.at(-1)) ?? 0, ...hosts.map((host) => host.share));
  const rows = hosts.map((host) => {
    const tone = series.find(({ id }) => id === host.id)?.tone ?? "others";
    const demand = host.unbounded ? "all" : count(host.demand);
    return [
      html("span", { title: host.name }, swatch(tone), host.name),
      meter([[tone, host.share]], whole),
      count(host.share),
      host.held_back ? html("b", { class: "bad", title: "It gets less than it wants" }, demand) : demand,
    ];
  });
  renderTable($("hosts"), ["Host", "", "Share", "Demand"], rows, "None has steady demand.");
}
