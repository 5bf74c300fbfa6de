// The chart of each trial's time and of the best time so far.
import { byId, getJson } from "./http.js";
import { createAxis, getColor, drawChart, formatDuration, createLogTicks, showPlaceholder } from "./plots.js";

const MAX_POINTS = 800;
const trials = [];
let baseline;

export async function loadTimeline() {
  const response = await getJson(`${location.pathname}/timeline?start=${trials.length}`);
  baseline = response.baseline;
  for (const [seconds, ms] of response.trials) trials.push({ number: trials.length, seconds, ms });
}

function getExtent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

// Returns one point per cell of the finest grid that gives at most MAX_POINTS.
function downsamplePoints(points) {
  const [xs, ys] = [points.map((trial) => trial.seconds), points.map((trial) => Math.log(trial.ms || 1))];
  const [[left, right], [bottom, top]] = [getExtent(xs), getExtent(ys)];
  let sampled = points;
  for (let rows = 48; sampled.length > MAX_POINTS; rows = Math.floor(rows * 0.75)) {
    const cells = new Map();
    points.forEach((trial, index) => {
      const column = Math.round((4 * rows * (xs[index] - left)) / (right - left || 1));
      cells.set(column * 64 + Math.round((rows * (ys[index] - bottom)) / (top - bottom || 1)), trial);
    });
    sampled = [...cells.values()];
  }
  return sampled;
}

function isInView({ seconds, ms }, { xaxis, yaxis } = {}) {
  const isInRange = (value, { autorange = true, range } = {}) => autorange || (range[0] <= value && value <= range[1]);
  return isInRange(seconds, xaxis) && (!ms || isInRange(Math.log10(ms), yaxis));
}

function createPointTrace(points, label) {
  return {
    x: points.map((trial) => trial.seconds),
    y: points.map((trial) => trial.ms ?? 0),
    customdata: points.map((trial) => trial.number),
    text: points.map((trial) => `Trial ${trial.number}: ${label ?? formatDuration(trial.ms)}`),
    hoverinfo: "text",
    mode: "markers",
  };
}

export async function drawTimeline() {
  if (!trials.length) return showPlaceholder("timeline", "No trial has ended yet.");
  const chart = byId("timeline");
  const visible = trials.filter((trial) => isInView(trial, chart.layout));
  const [timed, failed] = [visible.filter((trial) => trial.ms), visible.filter((trial) => trial.ms === null)];
  const improvements = [];
  for (const trial of trials) if (trial.ms && !(improvements.at(-1)?.ms <= trial.ms)) improvements.push(trial);
  const end = trials.at(-1).seconds;
  const [low, high] = getExtent([...trials.map((trial) => trial.ms), baseline].filter(Boolean));
  const traces = [
    { ...createPointTrace(downsamplePoints(timed)), name: "Trial", marker: { color: getColor("accent"), opacity: 0.55, size: 6 } },
    {
      ...createPointTrace(improvements.length ? [...improvements, { ...improvements.at(-1), seconds: end }] : []),
      name: "Best so far",
      mode: "lines",
      line: { shape: "hv", color: getColor("best"), width: 2.5 },
    },
    { ...createPointTrace(downsamplePoints(failed), "failed"), name: "Failed", yaxis: "y2", marker: { color: getColor("error"), symbol: "x" } },
  ];
  if (baseline) {
    const line = { color: getColor("muted"), dash: "dot", width: 1.5 };
    traces.push({ x: [0, end], y: [baseline, baseline], name: "Untransformed", mode: "lines", hoverinfo: "skip", line });
  }
  const layout = {
    showlegend: true,
    margin: { l: 64, r: 8, t: 36, b: 48 },
    xaxis: createAxis("Seconds of search", { rangemode: "tozero", anchor: failed.length ? "y2" : "y", showgrid: false }),
    yaxis: createAxis("", { ...createLogTicks(low, high, formatDuration), domain: [failed.length ? 0.08 : 0, 1] }),
    yaxis2: { domain: [0, 0.06], visible: false, fixedrange: true },
  };
  if (await drawChart("timeline", traces, layout)) chart.on("plotly_relayout", drawTimeline);
}
