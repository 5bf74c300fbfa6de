import { byId } from "./http.js";
import { createAxis, getColor, drawChart, createLogTicks, showPlaceholder, formatNumber } from "./plots.js";

export function drawRoofline(roofline) {
  const note = byId("roofline-note");
  if (!roofline) return showPlaceholder("roofline", "This needs a timed recipe, and arithmetic that can be counted.");
  const { intensity, gflops, gbytes, peak_gflops: peak, peak_gbytes: bandwidth } = roofline;
  note.textContent = `The best does ${formatNumber(gflops)} GFLOP/s and moves ${formatNumber(gbytes)} GB/s`;
  if (!peak) {
    note.textContent += ".";
    return showPlaceholder("roofline", "A CPU's roof is measured at the end of its first job. A GPU has none.");
  }
  const ridge = peak / bandwidth;
  const getAttainableGflops = (x) => Math.min(peak, x * bandwidth);
  const percentage = Math.round((100 * gflops) / getAttainableGflops(intensity));
  note.textContent += `: ${percentage}% of what ${intensity < ridge ? "memory" : "arithmetic"} allows.`;
  const x = [Math.min(intensity, ridge) / 8, ridge, Math.max(intensity, ridge) * 4];
  const text = [`${formatNumber(bandwidth)} GB/s`, "", `${formatNumber(peak)} GFLOP/s`];
  const traces = [
    { x, y: x.map(getAttainableGflops), text, textposition: ["bottom right", "top", "top left"], mode: "lines+text", line: { color: getColor("muted") } },
    { x: [intensity], y: [gflops], text: ["Best"], textposition: "bottom center", mode: "markers+text", marker: { color: getColor("best"), size: 12 } },
  ];
  return drawChart("roofline", traces, {
    hovermode: false,
    xaxis: createAxis("Operations per byte", { ...createLogTicks(x[0], x[2], formatNumber), fixedrange: true }),
    yaxis: createAxis("GFLOP/s", { ...createLogTicks(Math.min(gflops, getAttainableGflops(x[0])), peak, formatNumber), fixedrange: true }),
  });
}
