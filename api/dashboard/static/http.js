export const byId = (id) => document.getElementById(id);

// Returns the response, or throws an Error with the service's message, `status` and source `line`.
export async function sendRequest(url, options = {}) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The service does not answer. `tilewright dashboard` prints its address.");
  });
  if (response.ok) return response;
  const { detail, line } = await response.json().catch(() => ({}));
  const message = response.status === 401 ? "You are not signed in." : detail ?? response.statusText;
  throw Object.assign(new Error(message), { line, status: response.status });
}

export const getJson = async (url) => (await sendRequest(url)).json();

// Hides `element` if there is no `message`.
export function showMessage(element, message) {
  element.textContent = message ?? "";
  element.hidden = !message;
}

export function debounce(action, delayMs = 250) {
  let timer;
  const cancel = () => clearTimeout(timer);
  const call = () => {
    cancel();
    timer = setTimeout(action, delayMs);
  };
  return Object.assign(call, { cancel });
}
