import { byId } from "./http.js";

let selectedTrials = [];

function updateSelection() {
  for (const checkbox of document.querySelectorAll("[type=checkbox]")) checkbox.checked = selectedTrials.includes(checkbox.value);
  byId("compare").disabled = selectedTrials.length < 2;
}

addEventListener("change", ({ target }) => {
  if (target.type !== "checkbox") return;
  selectedTrials = target.checked ? [...selectedTrials, target.value].slice(-2) : selectedTrials.filter((number) => number !== target.value);
  updateSelection();
});
addEventListener("swapped", updateSelection);
byId("compare").addEventListener("click", () => location.assign(`compare?a=${selectedTrials[0]}&b=${selectedTrials[1]}`));
