// The live view of the engine, from /status. It shows every client's requests, not only this page's.
import { byId, element, updateChildren } from "./dom.js";
import { get } from "./server.js";

const PAUSE_MS = 500;
const CHART = { width: 240, height: 48, points: 80 };

const rates = new Array(CHART.points).fill(0);
let previous = null;

function count(number) {
  return Math.round(number).toLocaleString("en");
}

function bytes(number) {
  return number < 2 ** 30 ? `${count(number / 2 ** 20)} MiB` : `${(number / 2 ** 30).toFixed(1)} GiB`;
}

function share(part, whole) {
  return whole > 0 ? `${count(part)} of ${count(whole)} (${count((100 * part) / whole)}%)` : "None yet";
}

function showRate(time, tokens) {
  const rate = previous && time > previous.time ? Math.max(0, tokens - previous.tokens) / (time - previous.time) : 0;
  previous = { time, tokens };
  rates.shift();
  rates.push(rate);
  const top = Math.max(...rates, 1);
  const points = rates.map((each, index) => [
    (index * CHART.width) / (CHART.points - 1),
    CHART.height - 1 - (each / top) * (CHART.height - 2),
  ]);
  byId("rate").textContent = count(rate);
  byId("rates").setAttribute("points", points.join(" "));
}

function describeRequest(request) {
  if (request.state === "writing") {
    return element("li", {}, `Writing: ${count(request.reply_tokens)} tokens`);
  }
  if (request.state !== "reading") {
    return element("li", {}, request.state === "loading" ? "Loading its prompt from disk" : "Waiting");
  }
  const left = request.prompt_left_s === null ? "" : `, ${count(request.prompt_left_s)} s left`;
  const bar = element("progress", { value: request.read_tokens, max: request.prompt_tokens, "aria-label": "Prompt" });
  return element("li", {}, `Reading: ${count(request.read_tokens)} of ${count(request.prompt_tokens)}${left}`, bar);
}

function show(status) {
  const ready = status.models.filter((model) => model.state === "ready");
  const loading = status.models.find((model) => model.state === "loading");
  const chosen = ready.find((model) => model.name === byId("model").value) ?? ready[0];
  const sum = (figureOf) => ready.reduce((total, model) => total + figureOf(model), 0);
  const total = (name) => sum((model) => model.totals[name]);
  const used = sum(({ memory }) => memory.weights + memory.used_pages + memory.used_saved_states);

  byId("engine-state").textContent = loading ? `Loading ${loading.name}` : chosen?.backend ?? "No model is loaded";
  showRate(status.uptime_s, total("reply_tokens"));
  byId("reused").textContent = share(total("reused_tokens"), total("reused_tokens") + total("computed_tokens"));
  byId("kept").textContent = share(total("kept_guesses"), total("guesses"));
  byId("memory").textContent = `${bytes(used)} of ${bytes(sum((model) => model.memory_bytes))} planned`;
  byId("context").textContent = chosen ? `${count(chosen.context)} tokens` : "None";
  updateChildren(byId("requests"), ready.flatMap((model) => model.requests).map(describeRequest));
}

// Never returns. `onReady` is called whenever the server has become ready.
export async function watchEngine(onReady) {
  let wasReady = false;
  for (;;) {
    let isReady = false;
    try {
      const status = await get("status");
      show(status);
      isReady = status.state === "ready";
      if (isReady && !wasReady) await onReady();
    } catch (error) {
      isReady = false;
      byId("engine-state").textContent = error.message;
    }
    wasReady = isReady;
    do {
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    } while (document.hidden);
  }
}
