// The server draws the report. This gathers the request, and adds a pin to each layer's row.
import { call, download, json, post, runJob } from "./api.js";

const SIZES = {
  size: { label: "File bytes", total: "file_bytes" },
  latency: { label: "Time, ms or %", total: "predicted_latency_ns" },
  weights: { label: "Weight bytes", total: "weight_bytes" },
  flash: { label: "Flash bytes", total: "flash_bytes" },
  ram: { label: "Peak RAM bytes", total: "ram_bytes" },
  traffic: { label: "Traffic bytes", total: "traffic_bytes" },
  bops: { label: "Bit operations", total: "bops" },
};

const SIZES_OF_GGUF = ["size", "weights"];

const $ = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const form = $("form");
const field = (name) => form.elements.namedItem(name);

const budgets = [];
const pins = new Map(); // Weight name to width.
let profile = null; // What the last job measured. With it, a plan needs no model.
let running = null; // { url } while a job is under way.
let edits = 0; // Counts changes to the request, so that a late answer is known to be stale.
let previewing = false;

function say(status, error = "") {
  $("status").textContent = status;
  $("error").textContent = error;
}

/** Wraps a handler so that its failure is shown. */
const guarded = (handler) => (event) => handler(event).catch((error) => say("", error.message));

function requestParts({ withFiles }) {
  const parts = [];
  for (const { name, value, files } of form.elements) {
    if (files) {
      if (!withFiles) continue;
      // Several files are a folder.
      for (const file of files) parts.push([files.length > 1 ? `${name}/${file.name}` : name, file]);
    } else if (name && value && (withFiles || name !== "max_drop")) {
      // Only a model can be scored against labels.
      for (const line of value.split("\n")) if (line.trim()) parts.push([name, line.trim()]);
    }
  }
  for (const [weight, bits] of pins) {
    parts.push(["pin", `${weight.replace(/[\\*?[\]]/g, "\\$&")}=${bits}`]);
  }
  return parts;
}

function addPinControl(cell, index) {
  const { weight, widths } = cell.dataset;
  const select = make("select", { id: `pin-${index}`, ariaLabel: `Pin ${weight}` });
  select.append(new Option("free", ""));
  for (const bits of widths.split(" ")) select.append(new Option(`pin at ${bits}`, bits));
  select.value = pins.get(weight) ?? "";
  select.onchange = () => {
    if (select.value) pins.set(weight, select.value);
    else pins.delete(weight);
    preview();
  };
  cell.append(select);
}

function show(html) {
  const report = new DOMParser().parseFromString(html, "text/html").querySelector("main");
  const focused = document.activeElement;
  const top = focused.getBoundingClientRect().top;
  const inReport = $("view").contains(focused);
  report.querySelectorAll("[data-weight]").forEach(addPinControl);
  $("view").replaceChildren(report);
  $("view").classList.remove("stale");
  $("view").inert = false;
  const successor = inReport && $(focused.id);
  if (!successor) return;
  // The control in use keeps its focus and its place, however the text above it has changed.
  successor.focus({ preventScroll: true });
  scrollBy(0, successor.getBoundingClientRect().top - top);
}

/** Plans from the profile. One request is under way at a time, and the last edit is never lost. */
async function preview() {
  ++edits;
  $("downloads").hidden = true;
  if (!profile || previewing) return;
  previewing = true;
  for (let shown = 0; profile && shown !== edits; ) {
    shown = edits;
    try {
      const parts = [["model", profile], ...requestParts({ withFiles: false })];
      const html = await (await post("report", parts)).text();
      if (!profile) break;
      show(html);
      if (!running) say("This is a prediction. Quantize to build the model and measure it.");
    } catch (error) {
      $("view").classList.add("stale");
      say("", error.message);
    }
  }
  previewing = false;
}

function forgetMeasurements() {
  ++edits;
  profile = null;
  pins.clear();
  $("downloads").hidden = true;
  $("view").inert = $("view").classList.toggle("stale", !!$("view").querySelector(".report"));
  for (const { slider } of budgets) slider.hidden = true;
  if (!running) say(field("model").files.length ? "Quantize to measure the model." : "");
}

function addBudget(size) {
  const row = $("budget").content.cloneNode(true);
  const [text, slider] = row.querySelectorAll("input");
  const budget = { size, text, slider, least: 0, most: 0 };
  row.querySelector("span").textContent = slider.ariaLabel = SIZES[size].label;
  text.name = `max_${size}`;
  slider.id = `slider-${size}`;
  slider.oninput = () => {
    const limit = Math.round(budget.least + ((budget.most - budget.least) * slider.value) / 100);
    text.value = slider.value === slider.max ? "" : `${limit}${size === "latency" ? "%" : ""}`;
    slider.ariaValueText = text.value || "no limit";
    preview();
  };
  text.addEventListener("change", () => placeSlider(budget, typedLimit(budget)));
  $("budgets").append(row);
  budgets.push(budget);
}

/** In the slider's unit, which for time is percent of the float model's. NaN if it is in another. */
function typedLimit({ size, text }) {
  if (!text.value) return Infinity;
  return Number(size === "latency" ? text.value.match(/^(.*)%\s*$/)?.[1] : text.value);
}

function placeSlider({ slider, least, most }, limit) {
  if (!Number.isNaN(limit)) slider.value = Math.min(100, (100 * (limit - least)) / (most - least));
}

/** A size gets a slider if the widths on offer can change it. */
async function fitSlider(budget, plan) {
  const isTime = budget.size === "latency";
  const { total } = SIZES[budget.size];
  if (isTime && !(plan.latency_ms && plan.totals[total])) return; // The target is not timed.
  const parts = [["model", profile], ["over", budget.size], ["points", "2"]];
  const { points } = await (await post("sweep", parts)).json();
  const unit = isTime ? plan.totals_in_float[total] / 100 : 1;
  [budget.least, budget.most] = [0, -1].map((i) => Math.ceil(points.at(i).totals[total] / unit));
  budget.slider.hidden = budget.least >= budget.most;
  placeSlider(budget, isTime ? typedLimit(budget) : (plan.limits[budget.text.name] ?? Infinity));
}

function watch(job) {
  running.url = job.url;
  const { stage, done, total } = job.progress ?? {};
  say(stage ? `${stage}…` : job.state === "queued" ? "Waiting for a worker…" : "Starting…");
  if (total) $("progress").value = done / total;
  else $("progress").removeAttribute("value");
}

function offer(files) {
  const first = (name) => (name.startsWith("model.") ? 0 : 1);
  const buttons = Object.keys(files)
    .sort((a, b) => first(a) - first(b))
    .map((name) =>
      make("button", { textContent: name, onclick: guarded(() => download(files[name], name)) }),
    );
  $("downloads").lastElementChild.replaceChildren(...buttons);
  $("downloads").hidden = false;
}

function setRunning(job) {
  running = job;
  $("files").disabled = $("example").hidden = !!job;
  $("cancel").hidden = $("progress").hidden = !job;
}

async function quantize() {
  if (running) return;
  if (!field("model").files.length) throw new Error("Choose a model first, or try the example.");
  const parts = requestParts({ withFiles: true });
  const asked = edits;
  setRunning({});
  say("Uploading…");
  try {
    const { files } = await runJob("plan", parts, watch);
    const html = await (await call(files["report.html"])).text();
    const plan = await json(files["plan.json"]);
    profile = await (await call(files["profile.json"])).blob();
    const open = budgets.filter(({ size }) => !files["model.gguf"] || SIZES_OF_GGUF.includes(size));
    await Promise.all(open.map((budget) => fitSlider(budget, plan)));
    if (edits !== asked) return void preview();
    show(html);
    offer(files);
    say("Done. Drag a budget or pin a layer to see the plan change.");
  } finally {
    setRunning(null);
  }
}

function choose(name, ...files) {
  const chosen = new DataTransfer();
  for (const file of field(name).multiple ? files : files.slice(-1)) chosen.items.add(file);
  field(name).files = chosen.files;
  field(name).closest("details")?.setAttribute("open", "");
}

async function tryExample() {
  const fetched = async (name) => new File([await (await call(`example/${name}`)).blob()], name);
  const [model, calib] = await Promise.all(["model.onnx", "calib.npy"].map(fetched));
  form.reset();
  choose("model", model);
  choose("calib", calib);
  field("max_weights").value = "50%";
  forgetMeasurements();
  $("run").focus();
  await quantize();
}

function partFor({ name }) {
  if (/\.(png|jpe?g|bin)$/i.test(name)) return "calib";
  if (/label.*\.(np[yz]|txt|csv)$/i.test(name)) return "labels";
  if (/\.(np[yz]|txt|md|raw)$/i.test(name)) return /eval|test/i.test(name) ? "eval" : "calib";
  return "model";
}

function acceptDrops() {
  document.ondragover = (event) => {
    event.preventDefault();
    document.body.classList.add("dropping");
  };
  document.ondragleave = () => document.body.classList.remove("dropping");
  document.ondrop = (event) => {
    document.body.classList.remove("dropping");
    if (event.target.type === "file") return;
    event.preventDefault();
    if (running || !event.dataTransfer.files.length) return;
    if ([...event.dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory)) {
      return say("", "Drop the files that the folder holds, not the folder.");
    }
    for (const [part, files] of Map.groupBy(event.dataTransfer.files, partFor)) choose(part, ...files);
    forgetMeasurements();
  };
}

/** Every option that the form lacks, as the server describes it. */
async function addOptions() {
  const { paths } = await json("openapi.json");
  for (const { name, description, schema, in: place } of paths["/plan"].post.parameters) {
    if (place !== "query" || field(name)) continue;
    const label = make("label", { textContent: name.replaceAll("_", " "), title: description });
    label.append(
      schema.type === "array" ? make("textarea", { name }) : make("input", { type: "text", name }),
    );
    $("options").append(label);
  }
  // Without a choice, the target follows from the model's format.
  field("target").append(new Option("by the model's format", ""));
  const { targets } = await json("targets");
  for (const { name, description } of targets) {
    field("target").append(make("option", { textContent: name, title: description }));
  }
  field("target").onchange = () => {
    const chosen = targets.find(({ name }) => name === field("target").value);
    $("caveat").textContent = chosen?.caveat ?? "";
  };
}

Object.keys(SIZES).forEach(addBudget);
acceptDrops();
form.onchange = ({ target }) => {
  if ($("files").contains(target)) forgetMeasurements();
  else if (target.type !== "range") preview();
};
form.onsubmit = guarded(async (event) => {
  event.preventDefault();
  await quantize();
});
$("cancel").onclick = guarded(async () => {
  if (running.url) await call(`${running.url}/cancel`, { method: "POST" });
});
const ready = guarded(addOptions)();
$("example").onclick = guarded(() => ready.then(tryExample));
