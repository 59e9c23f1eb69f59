// Stacked areas over the last minute, in SVG. A sample is {time, ...}, and a
// series is {label, tone, of(sample)}; the tone is a class of theme.css.

import { html, render, svg } from "./dom.js";
import { count } from "./format.js";
import { swatch } from "./widgets.js";

const span = 60_000;
// A longer silence, such as a hidden tab's, is drawn as a gap.
const maxGap = 12_000;
const margin = { left: 46, right: 4, top: 8, bottom: 22 };

export const usageSeries = [
  { label: "Admitted", tone: "admitted", of: (sample) => sample.admitted },
  { label: "Refused", tone: "refused", of: (sample) => sample.refused },
];

// Adds a sample, and drops those that have left the chart.
export function record(samples, values) {
  const time = performance.now();
  samples.push({ ...values, time });
  while (samples[0].time < time - span) samples.shift();
}

const total = (series, sample) => series.reduce((sum, one) => sum + one.of(sample), 0);

function unbrokenRuns(samples) {
  const runs = [];
  samples.forEach((sample, i) => {
    if (i === 0 || sample.time - samples[i - 1].time > maxGap) runs.push([]);
    runs.at(-1).push(sample);
  });
  return runs;
}

// Returns a function that gives the points of a run at the heights that `of` finds.
function plotter(samples, ceiling, { left, right, top, bottom }) {
  const x = (sample) => right - ((samples.at(-1).time - sample.time) / span) * (right - left);
  const y = (value) => bottom - (value / ceiling) * (bottom - top);
  return (run, of) => run.map((sample) => `${x(sample).toFixed(1)},${y(of(sample)).toFixed(1)}`);
}

const edge = (tone, points) => svg("polyline", { class: `edge ${tone}`, points: points.join(" ") });

// The lowest layer is drawn last, so its edge shows where those above are empty.
function layers(run, series, plot) {
  const outline = (n) => plot(run, (sample) => total(series.slice(0, n), sample));
  const layer = ({ tone }, i) => [
    svg("polygon", { class: `area ${tone}`, points: [...outline(i + 1), ...outline(i).reverse()].join(" ") }),
    edge(tone, outline(i + 1)),
  ];
  return series.map(layer).reverse().flat();
}

// Round values from zero, about five of them, the last above peak.
function ticksFor(peak) {
  const rough = (peak || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 2.5, 5, 10].map((n) => n * power).find((n) => n >= rough);
  return Array.from({ length: Math.floor((peak || 1) / step) + 2 }, (_, i) => i * step);
}

function axes(ticks, { left, right, top, bottom }) {
  const levels = ticks.flatMap((value, i) => {
    const y = Math.round(bottom - (i / (ticks.length - 1)) * (bottom - top)) + 0.5;
    return [
      svg("line", { class: "grid", x1: left, x2: right, y1: y, y2: y }),
      svg("text", { x: left - 8, y: y + 4, "text-anchor": "end" }, count(value)),
    ];
  });
  const times = [1, 0.75, 0.5, 0.25, 0].map((age) => {
    const place = { x: right - age * (right - left), y: bottom + 17, "text-anchor": age ? "middle" : "end" };
    return svg("text", place, age ? `${(age * span) / 1000} s ago` : "now");
  });
  return [...levels, ...times];
}

// Draws series, and as a dashed line the limit, if there is one, which is a series too.
export function drawChart(box, legend, { title, samples, series, limit, note }) {
  const { clientWidth: width, clientHeight: height } = box;
  const frame = { ...margin, right: width - margin.right, bottom: height - margin.bottom };
  const ticks = ticksFor(Math.max(0, ...samples.map((sample) => Math.max(total(series, sample), limit?.of(sample) ?? 0))));
  const plot = plotter(samples, ticks.at(-1), frame);
  const shapes = unbrokenRuns(samples).flatMap((run) => [...layers(run, series, plot), limit && edge(limit.tone, plot(run, limit.of))]);
  const remark = note && svg("text", { class: "note", x: width / 2, y: height / 2, "text-anchor": "middle" }, note);
  render(box, svg("svg", { width, height, role: "img", "aria-label": title }, axes(ticks, frame), shapes, remark));
  render(legend, [...series, limit].map((one) => one && html("li", {}, swatch(one.tone), one.label)));
}

export function sparkline(samples) {
  const [width, height] = [84, 22];
  const peak = Math.max(0, ...samples.map((sample) => total(usageSeries, sample)));
  const plot = plotter(samples, peak || 1, { left: 0, right: width, top: 2, bottom: height - 1 });
  return svg("svg", { width, height, "aria-hidden": "true" }, unbrokenRuns(samples).flatMap((run) => layers(run, usageSeries, plot)));
}

// One bar of [tone, value] parts, in which whole fills the width.
export function meter(parts, whole) {
  let start = 0;
  const bars = parts.map(([tone, value]) => {
    const [x, width] = [start, (100 * value) / (whole || 1)];
    start += width;
    return svg("rect", { class: tone, x: `${x}%`, width: `${width}%`, height: 6, rx: 1.5 });
  });
  return svg("svg", { class: "meter", width: "100%", height: 6, "aria-hidden": "true" }, bars);
}
