import { byId, sendRequest } from "./http.js";

let latestRequestId = 0;

async function showCode(button = [...document.querySelectorAll(".steps button")].at(-1)) {
  const requestId = ++latestRequestId;
  const code = byId("code");
  const query = new URLSearchParams(location.search);
  if (button) query.set("steps", button.value);
  for (const stepButton of document.querySelectorAll(".steps button")) stepButton.ariaPressed = stepButton === button;
  code.ariaBusy = "true";
  const result = await sendRequest(`code?${query}`).then((response) => response.text(), (error) => error);
  if (requestId !== latestRequestId) return;
  code[result instanceof Error ? "textContent" : "innerHTML"] = result;
  code.ariaBusy = null;
  byId("code-note").textContent = Number(button?.value) ? `after step ${button.value}` : "untransformed";
}

addEventListener("click", ({ target }) => {
  const button = target.closest(".steps button");
  if (button) showCode(button);
});
addEventListener("swapped", ({ detail }) => detail === "steps" && showCode());
showCode();
