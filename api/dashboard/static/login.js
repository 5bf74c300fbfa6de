import { byId, sendRequest, showMessage } from "./http.js";

byId("login").addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    // A header value is a byte string, so encode the token as UTF-8.
    const token = String.fromCharCode(...new TextEncoder().encode(byId("token").value.trim()));
    const response = await sendRequest("/v1/links", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
    await sendRequest((await response.json()).path);
    location.pathname === "/login" ? location.assign("/") : location.reload();
  } catch (error) {
    showMessage(byId("form-error"), error.status === 401 ? "This is not the service's token." : error.message);
  }
});
