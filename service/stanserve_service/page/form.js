// The form that makes a job.
import { byId, element, read } from "./common.js";

const OWN = "";
let models = [];

// A named model goes by its name, which also stands for its defaults.
const reference = (model) => model.name ?? model.id;
const chosen = () => models.find((model) => reference(model) === byId("model").value);
const asText = (data) =>
  `{\n${Object.entries(data).map(([name, value]) => `  "${name}": ${JSON.stringify(value)}`).join(",\n")}\n}`;

function pick() {
  const model = chosen();
  byId("description").textContent = model?.description ?? "";
  byId("program").value = model?.program ?? "";
  byId("data").value = asText(model?.example ?? {});
  byId("source").open = !model?.name;
}

function source() {
  const [model, program] = [chosen(), byId("program").value];
  return model?.program === program ? { model: reference(model) } : { program, includes: model?.includes };
}

function select(area, start, end) {
  area.focus();
  area.setSelectionRange(start, end);
  const lines = area.value.split("\n").length;
  area.scrollTop = ((area.value.slice(0, start).split("\n").length - 2) / lines) * area.scrollHeight;
}

// Selects the variable or the line that a problem is about.
export function pointTo({ variable, line, file }) {
  const place = variable ? byId("data").value.indexOf(`"${variable}"`) : -1;
  if (place >= 0) {
    select(byId("data"), place, place + variable.length + 2);
  } else if (line && !file) {
    const lines = byId("program").value.split("\n");
    const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    byId("source").open = true;
    select(byId("program"), start, start + (lines[line - 1] ?? "").length);
  }
}

async function reporting(action) {
  byId("problem").hidden = byId("run").disabled = true;
  try {
    await action();
  } catch (error) {
    Object.assign(byId("problem"), { hidden: false, textContent: error.message });
    pointTo(error.problem ?? {});
  }
  byId("run").disabled = false;
}

// The bytes go as they are, since the browser would take any file for UTF-8 text.
function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function fillFromFile() {
  const [file] = byId("file").files;
  if (!file) return;
  // If the file is refused, the example must not be run in its place.
  byId("data").value = byId("notes").textContent = "";
  if (file.name.toLowerCase().endsWith(".json")) {
    byId("data").value = await file.text();
    return;
  }
  const model = source().model ?? (await read("/v1/models", { body: JSON.stringify(source()) })).id;
  const pairs = byId("columns").value.split(";").filter((pair) => pair.trim()).map((pair) => pair.split("="));
  const columns = Object.fromEntries(pairs.map(([name, list = ""]) => [name.trim(), list.split(",").map((c) => c.trim())]));
  const [decimal, encoding] = ["decimal", "encoding"].map((name) => byId(name).value.trim() || null);
  const filled = await read("/v1/tables", { body: JSON.stringify({ model, columns, decimal, encoding, file: await base64(file) }) });
  byId("data").value = asText(filled.data);
  byId("notes").textContent = [`Filled ${Object.keys(filled.data).join(", ")}.`, ...filled.notes].join(" ");
}

// The service refuses an option that does not apply, so only what the user filled in is sent.
function options() {
  const filled = ["chains", "iter_warmup", "iter_sampling", "adapt_delta"].filter((name) => byId(name).value);
  const given = Object.fromEntries(filled.map((name) => [name, byId(name).valueAsNumber]));
  return byId("save_warmup").checked ? { ...given, save_warmup: true } : given;
}

function submit() {
  const request = {
    ...source(),
    options: options(),
    seed: byId("seed").value ? byId("seed").valueAsNumber : null,
    labels: byId("name").value ? { name: byId("name").value } : {},
  };
  // The data goes first and as typed: the service's reader is the one that names a duplicate key or a bad line.
  const body = `{"data": ${byId("data").value.trim() || "{}"}, ${JSON.stringify(request).slice(1)}`;
  return read("/v1/jobs", { body });
}

export async function startForm(onSubmitted) {
  byId("model").onchange = pick;
  for (const name of ["file", "columns", "decimal", "encoding"]) byId(name).onchange = () => reporting(fillFromFile);
  byId("request").onsubmit = (event) => {
    event.preventDefault();
    reporting(async () => onSubmitted(await submit()));
  };
  await reporting(async () => {
    ({ models } = await read("/v1/models?limit=20"));
    const options = models.map((model) => element("option", { value: reference(model) }, reference(model)));
    byId("model").replaceChildren(...options, element("option", { value: OWN }, "Paste a program"));
    pick();
  });
}
