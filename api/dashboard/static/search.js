// Keeps a job's charts up to date.
import { byId, getJson } from "./http.js";
import { drawImportance, drawParallelCoordinates } from "./knobs.js";
import { showPlaceholder } from "./plots.js";
import { drawRoofline } from "./roofline.js";
import { drawTimeline, loadTimeline } from "./timeline.js";

// Plotly is slow to load, so the data is fetched concurrently.
const plotlyLoaded = new Promise((onload) => {
  document.head.append(Object.assign(document.createElement("script"), { src: "/plotly/plotly.min.js", onload }));
});
const getJobSummary = () => byId("summary").dataset;

// Reloads and redraws the charts whenever `getVersion()` changes, one request at a time.
function watchCharts(ids, getVersion, loadData, ...drawFunctions) {
  let data, loadedVersion, isBusy;
  const redraw = () => Promise.all(drawFunctions.map((draw) => draw(data)));
  async function updateCharts() {
    if (isBusy || loadedVersion === getVersion()) return;
    [isBusy, loadedVersion] = [true, getVersion()];
    try {
      [data] = await Promise.all([loadData(), plotlyLoaded]);
      await redraw();
    } catch (error) {
      for (const id of ids) if (!byId(id).data) showPlaceholder(id, error.message);
    }
    isBusy = false;
    updateCharts();
  }
  addEventListener("swapped", updateCharts);
  addEventListener("themed", () => isBusy || redraw());
  return updateCharts();
}

const createFetcher = (endpoint) => () => getJson(`${location.pathname}/${endpoint}`);
// Fitting the importance model competes with the search for CPU, so refit after 25% more trials.
const getKnobsVersion = () => Math.floor(Math.log1p(getJobSummary().trials) / Math.log(1.25)) + getJobSummary().live;

// The timeline is at the top of the page, so the other charts wait until it is painted.
await watchCharts(["timeline"], () => getJobSummary().trials + getJobSummary().live, loadTimeline, drawTimeline);
await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
watchCharts(["importance", "parallel"], getKnobsVersion, createFetcher("knobs"), drawImportance, drawParallelCoordinates);
watchCharts(["roofline"], () => getJobSummary().best + getJobSummary().live, createFetcher("roofline"), drawRoofline);
