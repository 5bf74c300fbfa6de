// Plotly helpers that use the page's theme.
import { byId } from "./http.js";

export function getColor(name) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${name})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

// Plotly interprets HTML tags in labels.
export const escapeHtml = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;");

export const formatNumber = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;

export const formatDuration = (ms) => (ms >= 1000 ? `${formatNumber(ms / 1000)} s` : ms >= 1 ? `${formatNumber(ms)} ms` : `${formatNumber(ms * 1000)} µs`);

export function createAxis(title, options = {}) {
  const lines = { gridcolor: getColor("line"), linecolor: getColor("line"), zeroline: false };
  return { title: { text: title, standoff: 8 }, ...lines, ...options };
}

// Ticks at 1, 2 and 5 times the powers of ten, or at fewer of those if the range is wide.
export function createLogTicks(low, high, formatTick) {
  const decades = Math.log10(high / low);
  const factors = decades > 2.5 ? [1] : decades > 0.9 ? [1, 2, 5] : [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8];
  const tickvals = [];
  for (let power = Math.floor(Math.log10(low)) - 1; power <= Math.log10(high) + 1; power++) {
    tickvals.push(...factors.map((factor) => factor * 10 ** power));
  }
  return { type: "log", tickvals, ticktext: tickvals.map(formatTick) };
}

export function showPlaceholder(id, message) {
  Plotly.purge(byId(id));
  byId(id).dataset.empty = message;
}

// A point's `customdata` is the number of the trial that a click opens.
// Returns whether the chart was drawn for the first time.
export async function drawChart(id, traces, layout) {
  const chart = byId(id);
  const isNew = !chart.data;
  delete chart.dataset.empty;
  const style = {
    font: { family: getComputedStyle(chart).fontFamily, size: 12, color: getColor("muted") },
    hoverlabel: { bgcolor: getColor("card"), bordercolor: getColor("line"), font: { color: getColor("text") } },
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    // Automatic margins would make Plotly draw twice.
    margin: { l: 64, r: 8, t: 16, b: 48 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    uirevision: id,
  };
  await Plotly.react(chart, traces, { ...style, ...layout }, { displayModeBar: false, responsive: true });
  if (isNew) {
    chart.on("plotly_click", ({ points: [{ customdata }] }) => {
      if (customdata !== undefined) location.assign(`${location.pathname}/recipe?trial=${customdata}`);
    });
  }
  return isNew;
}
