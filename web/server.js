// Requests to the server that served this page, with its key.
import { byId } from "./dom.js";
import { saveSetting, setting } from "./storage.js";

// A fragment never reaches a server or its logs. It leaves the address bar and the history at once.
function takeKeyFromLink() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key) {
    saveSetting("key", key);
    history.replaceState(null, "", location.pathname);
    byId("key-dialog").close();
  }
}

takeKeyFromLink();
addEventListener("hashchange", takeKeyFromLink);
byId("key-dialog").addEventListener("submit", () => saveSetting("key", byId("key").value.trim()));

function askForKey() {
  const dialog = byId("key-dialog");
  if (!dialog.open) {
    byId("key").value = "";
    dialog.showModal();
  }
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}

async function request(path, options = {}) {
  for (;;) {
    const key = setting("key") ?? "";
    const headers = { Authorization: `Bearer ${/^[ -~]*$/.test(key) ? key : ""}`, "Content-Type": "application/json" };
    const response = await fetch(path, { ...options, headers }).catch((error) => {
      throw error.name === "AbortError" ? error : new Error("The server does not answer.");
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const refusal = await response.json().catch(() => null);
      throw new Error(refusal?.error?.message ?? `The server answered ${response.status}.`);
    }
    await askForKey();
  }
}

export async function get(path) {
  return (await request(path)).json();
}

// Yields each chunk of a streamed chat completion.
export async function* streamChat(body, signal) {
  const options = { method: "POST", body: JSON.stringify({ ...body, stream: true }), signal };
  const reader = (await request("v1/chat/completions", options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (unread + piece.value).split("\n");
    unread = lines.pop();
    for (const line of lines.filter((candidate) => candidate.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The server left before the reply had ended.");
}
