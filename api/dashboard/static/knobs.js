// The knob importance and parallel coordinates charts. Plotly's `parcoords` would need WebGL.
import { byId } from "./http.js";
import { createAxis, getColor, drawChart, formatDuration, showPlaceholder, escapeHtml } from "./plots.js";

const MAX_BARS = 10;
const SHADE_COUNT = 5;
const MAX_LABELS = 9;
const AXIS_WIDTH_PIXELS = 115;

export function drawImportance({ knobs }) {
  const topKnobs = knobs.filter((knob) => knob.importance !== null).slice(0, MAX_BARS).reverse();
  if (!topKnobs.length) return showPlaceholder("importance", "This needs at least 8 timed trials whose knobs differ.");
  const bars = {
    type: "bar",
    orientation: "h",
    x: topKnobs.map((knob) => knob.importance),
    y: topKnobs.map((knob) => escapeHtml(knob.name)),
    texttemplate: "%{x:.0%}",
    textposition: "outside",
    cliponaxis: false,
    hoverinfo: "skip",
    marker: { color: getColor("accent") },
  };
  return drawChart("importance", [bars], {
    bargap: 0.35,
    margin: { l: 8, r: 40, t: 8, b: 8 },
    xaxis: { visible: false, fixedrange: true },
    yaxis: createAxis("", { type: "category", automargin: true, fixedrange: true, showgrid: false, ticklabelstandoff: 8 }),
  });
}

function createKnobAxis({ name, values }) {
  const stride = Math.ceil(values.length / MAX_LABELS);
  const getHeight = (value) => values.indexOf(value) / (values.length - 1);
  const labels = values.filter((_, index) => index % stride === 0).map((value) => [getHeight(value), value]);
  return { name, labels, getPosition: (line) => getHeight(line.knobs[name]), getValue: (line) => line.knobs[name] };
}

function createTimeAxis(lines) {
  const fastestMs = lines[0].ms;
  const logRange = Math.log(lines.at(-1).ms / fastestMs) || 1;
  const labels = [0, 0.25, 0.5, 0.75, 1].map((fraction) => [fraction, formatDuration(fastestMs * Math.exp(fraction * logRange))]);
  return { name: "time", labels, getPosition: (line) => Math.log(line.ms / fastestMs) / logRange, getValue: (line) => formatDuration(line.ms) };
}

export function drawParallelCoordinates({ knobs, lines }) {
  if (!knobs.length) return showPlaceholder("parallel", "This needs timed trials whose knobs differ.");
  const maxKnobAxes = Math.max(2, Math.floor(byId("parallel").clientWidth / AXIS_WIDTH_PIXELS) - 1);
  const axes = [...knobs.slice(0, maxKnobAxes).map(createKnobAxis), createTimeAxis(lines)];
  const formatTooltip = (trial) => [`Trial ${trial.number}`, ...axes.map((axis) => escapeHtml(`${axis.name}: ${axis.getValue(trial)}`))].join("<br>");
  const createTrace = (group, lineStyle, opacity) => ({
    x: group.flatMap(() => [...axes.keys(), null]),
    y: group.flatMap((trial) => [...axes.map(({ getPosition }) => getPosition(trial)), null]),
    text: group.flatMap((trial) => Array(axes.length + 1).fill(formatTooltip(trial))),
    customdata: group.flatMap((trial) => Array(axes.length + 1).fill(trial.number)),
    mode: "lines",
    hoverinfo: "text",
    line: lineStyle,
    opacity,
  });
  const groupSize = Math.ceil(lines.length / SHADE_COUNT);
  const traces = [...Array(SHADE_COUNT).keys()].reverse().map((shade) => {
    const line = { color: getColor(shade < 2 ? "accent" : "muted"), width: 1 };
    return createTrace(lines.slice(shade * groupSize, (shade + 1) * groupSize), line, [0.7, 0.35, 0.25, 0.18, 0.12][shade]);
  });
  traces.push(createTrace(lines.slice(0, 1), { color: getColor("best"), width: 3 }, 1));
  const labelStyle = { showarrow: false, xanchor: "left", xshift: 3, bgcolor: getColor("card"), opacity: 0.9 };
  const tickvals = [...axes.keys()];
  return drawChart("parallel", traces, {
    margin: { l: 8, r: 8, t: 28, b: 8 },
    annotations: axes.flatMap(({ labels }, x) => labels.map(([y, text]) => ({ x, y, text: escapeHtml(text), ...labelStyle }))),
    xaxis: createAxis("", {
      tickvals,
      ticktext: axes.map((axis) => escapeHtml(axis.name)),
      tickfont: { color: getColor("text") },
      gridcolor: getColor("muted"),
      range: [-0.35, axes.length - 0.35],
      side: "top",
      fixedrange: true,
    }),
    yaxis: { visible: false, range: [-0.05, 1.05], fixedrange: true },
  });
}
