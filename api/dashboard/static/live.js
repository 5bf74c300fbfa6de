// Polls the page and replaces the fragments marked `data-live`, while any of them is "on".
import { byId, debounce, sendRequest, showMessage } from "./http.js";

const POLL_MS = 1500;
const serverHtml = new Map([...document.querySelectorAll("[data-live]")].map((fragment) => [fragment.id, fragment.outerHTML]));
let latestRequestId = 0;

function localizeTimes() {
  for (const time of document.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
}

function replaceFragment(fragment) {
  const oldFragment = byId(fragment.id);
  if (serverHtml.get(fragment.id) === fragment.outerHTML) return;
  serverHtml.set(fragment.id, fragment.outerHTML);
  const focusedId = oldFragment.contains(document.activeElement) && document.activeElement.id;
  const scrollLeft = oldFragment.querySelector(".table")?.scrollLeft;
  oldFragment.replaceWith(fragment);
  fragment.querySelector(".table")?.scrollTo(scrollLeft, 0);
  if (focusedId) byId(focusedId)?.focus({ preventScroll: true });
  dispatchEvent(new CustomEvent("swapped", { detail: fragment.id }));
}

async function refreshPage() {
  const requestId = ++latestRequestId;
  const text = await (await sendRequest(location.href)).text();
  if (requestId !== latestRequestId) return;
  new DOMParser().parseFromString(text, "text/html").querySelectorAll("[data-live]").forEach(replaceFragment);
  localizeTimes();
}

async function runAndReportErrors(action) {
  try {
    await action();
    showMessage(byId("error-banner"));
    return true;
  } catch (error) {
    showMessage(byId("error-banner"), error.message);
  }
}

async function pollPage(wasHealthy = true) {
  if (!document.querySelector("[data-live=on]")) return;
  const startTime = performance.now();
  let isHealthy = wasHealthy;
  if (!document.hidden) {
    isHealthy = await refreshPage().then(() => true, (error) => showMessage(byId("error-banner"), error.message));
    if (isHealthy && !wasHealthy) showMessage(byId("error-banner"));
  }
  // Back off when the service responds slowly.
  setTimeout(pollPage, POLL_MS + 10 * Math.min(performance.now() - startTime, POLL_MS), Boolean(isHealthy));
}

async function downloadFile(link) {
  link.ariaBusy = "true";
  await runAndReportErrors(async () => {
    const href = URL.createObjectURL(await (await sendRequest(link.href)).blob());
    Object.assign(document.createElement("a"), { href, download: link.dataset.download }).click();
    setTimeout(URL.revokeObjectURL, 60_000, href);
  });
  link.ariaBusy = null;
}

addEventListener("click", (event) => {
  const { target } = event;
  const { send: request, confirm: confirmation, then: redirectUrl, download: filename } = target.dataset ?? {};
  if (filename) {
    event.preventDefault();
    downloadFile(target);
  } else if (request && (!confirmation || confirm(confirmation))) {
    const [method, url] = request.split(" ");
    runAndReportErrors(() => sendRequest(url, { method }).then(() => (redirectUrl ? location.assign(redirectUrl) : refreshPage())));
  }
});

for (const form of document.querySelectorAll("[data-filter]")) {
  const applyFilters = () => {
    const url = new URL(location);
    url.searchParams.delete("offset");
    for (const [name, value] of new FormData(form)) url.searchParams[value ? "set" : "delete"](name, value || undefined);
    history.replaceState(null, "", url);
    runAndReportErrors(refreshPage);
  };
  form.addEventListener("input", debounce(applyFilters, 150));
  form.addEventListener("submit", (event) => event.preventDefault());
}

addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});

localizeTimes();
setTimeout(pollPage, POLL_MS);
