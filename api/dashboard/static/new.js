// The form for a new job.
import { byId, debounce, sendRequest, showMessage } from "./http.js";

const source = byId("source");
const uploadHashes = new WeakMap();
// The text entered for each parameter. It is retained if an edit temporarily removes the parameter.
let argumentTexts = {};
let latestRequestId = 0;
const handleTyping = debounce(handleKernelChange, 600);

const createElement = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};

async function postJson(route, body) {
  const headers = { "Content-Type": "application/json" };
  return (await sendRequest(`/v1/${route}`, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

async function uploadFile(id) {
  const [file] = byId(id).files;
  if (file && !uploadHashes.has(file)) {
    uploadHashes.set(file, (await (await sendRequest("/v1/uploads", { method: "POST", body: file })).json()).hash);
  }
  return uploadHashes.get(file);
}

async function readKernel() {
  const model = await uploadFile("model");
  if (model) return { model, filename: byId("model").files[0].name };
  return { source: source.value, function: byId("function").value.trim() || null, filename: "line" };
}

function parseArgument(text) {
  const [, type, value] = text.match(/^(?:np\.)?(\w+)\((.*)\)$/) ?? [];
  if (type) return { type, value };
  if (/^\w+\s*\[/.test(text)) return text;
  if (/^(true|false)$/i.test(text)) return text.toLowerCase() === "true";
  if (/^[-+]?\d[\d_]*$/.test(text)) return { type: "int", value: String(BigInt(text.replaceAll("_", ""))) };
  if (/^[-+]?([\d.]+(e[-+]?\d+)?|inf|nan)$/i.test(text)) return { type: "float", value: text };
  return { type: /^[-+\d.e ]+j$/.test(text) ? "complex" : "literal", value: text };
}

function parseSizes() {
  const pairs = byId("sizes").value.split(/[,;]|(?<=\d)\s+(?!=)/).filter((pair) => pair.trim());
  const entries = pairs.map((pair) => {
    const [, name, size] = pair.match(/^\s*([^=]*[^=\s])\s*=\s*(\d+)\s*$/) ?? [];
    if (!name) throw new Error(`Sizes are written as N=1000, not as ${pair.trim()}.`);
    return [name, Number(size)];
  });
  // A repeated name has one value for each example.
  return Object.fromEntries([...Map.groupBy(entries, ([name]) => name)].map(([name, group]) => {
    const values = group.map(([, size]) => size);
    return [name, values.length > 1 ? values : values[0]];
  }));
}

async function buildRequest() {
  await refreshParameters();
  const filledInputs = [...byId("arguments").querySelectorAll("input")].filter((input) => input.value.trim());
  const args = Object.fromEntries(filledInputs.map((input) => [input.dataset.name, parseArgument(input.value.trim())]));
  return { kernel: await readKernel(), arguments: args, sizes: parseSizes(), data: await uploadFile("data"), target: byId("target").value };
}

function renderLineNumbers(errorLine) {
  const createLineNumber = (_, index) => createElement("div", { className: index + 1 === errorLine ? "error-line" : "" }, index + 1);
  byId("gutter").replaceChildren(...source.value.split("\n").map(createLineNumber));
  byId("gutter").scrollTop = source.scrollTop;
}

function showError(error) {
  showMessage(byId("form-error"), error?.message.replace(/^line:(\d+):/, "Line $1:"));
  renderLineNumbers(error?.line);
  source.ariaInvalid = Boolean(error?.line);
}

function selectLine(line) {
  const lines = source.value.split("\n");
  const end = lines.slice(0, line).join("\n").length;
  source.focus();
  source.setSelectionRange(end - (lines[line - 1] ?? "").length, end);
  source.scrollTop = (line - 3) * byId("gutter").firstChild.offsetHeight;
}

async function refreshParameters() {
  const requestId = ++latestRequestId;
  const { parameters } = await postJson("functions", await readKernel());
  const names = [...byId("arguments").querySelectorAll("input")].map((input) => input.dataset.name);
  if (requestId !== latestRequestId || String(names) === String(parameters.map((parameter) => parameter.name))) return;
  byId("arguments").replaceChildren(...parameters.map(({ name, dtype, shape, default: defaultValue }) => {
    const placeholder = dtype ? `${dtype}[${shape.join(", ")}]` : defaultValue ? String(defaultValue.value) : "";
    const value = !dtype && Object.hasOwn(argumentTexts, name) ? argumentTexts[name] : "";
    const input = createElement("input", { placeholder, value, spellcheck: false, oninput: () => (argumentTexts[name] = input.value) });
    input.dataset.name = name;
    return createElement("label", {}, name, input);
  }));
}

async function submitForm(button, action) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  handleTyping.cancel();
  byId("space").hidden = true;
  try {
    showError();
    await action(await buildRequest());
  } catch (error) {
    showError(error);
    if (error.line) selectLine(error.line);
    byId("form-error").scrollIntoView({ block: "nearest" });
  }
  button.ariaBusy = null;
}

async function previewSpace(request) {
  const { knobs, constraints, size } = await postJson("spaces", request);
  const createCell = (text) => createElement("td", {}, text);
  const formatValues = (values) => (values.length > 24 ? [...values.slice(0, 22), "…", values.at(-1)] : values).join(" · ");
  byId("knobs").replaceChildren(...knobs.map((knob) => createElement("tr", {}, ...[knob.name, knob.kind, formatValues(knob.values)].map(createCell))));
  byId("constraints").replaceChildren(...constraints.map((constraint) => createElement("li", {}, constraint)));
  byId("size").textContent = `${size < 1e15 ? size.toLocaleString("en") : size.toPrecision(2)} combinations`;
  byId("space").hidden = false;
  byId("space").scrollIntoView({ block: "nearest" });
}

async function startJob(request) {
  const budget = Object.fromEntries(["seconds", "trials"].map((id) => [id, byId(id).value ? Number(byId(id).value) : null]));
  location.assign(`/jobs/${(await postJson("jobs", { ...request, budget })).id}`);
}

function handleKernelChange() {
  byId("space").hidden = true;
  source.disabled = byId("function").disabled = byId("model").files.length > 0;
  const requestId = latestRequestId + 1;
  refreshParameters().catch((error) => error).then((error) => requestId === latestRequestId && showError(error));
}

function loadExample(button) {
  const example = JSON.parse(button.dataset.example);
  [source.value, byId("sizes").value, argumentTexts] = [example.source, example.sizes, example.arguments];
  for (const id of ["function", "model", "data"]) byId(id).value = "";
  byId("arguments").replaceChildren();
  renderLineNumbers();
  handleKernelChange();
}

for (const input of [source, byId("function")]) input.addEventListener("input", handleTyping);
source.addEventListener("input", () => renderLineNumbers());
source.addEventListener("scroll", () => (byId("gutter").scrollTop = source.scrollTop));
byId("model").addEventListener("change", () => {
  // The sizes of the previous kernel would be rejected as unknown.
  byId("sizes").value = "";
  handleKernelChange();
});
byId("examples").addEventListener("click", ({ target }) => target.dataset.example && loadExample(target));
byId("preview").addEventListener("click", () => submitForm(byId("preview"), previewSpace));
byId("job").addEventListener("submit", (event) => {
  event.preventDefault();
  submitForm(byId("start"), startJob);
});
addEventListener("pageshow", () => (source.value ? handleKernelChange() : loadExample(document.querySelector("[data-example]"))));
