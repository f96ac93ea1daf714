// The job that is being put together, as the form's parts read it.
import { Field, Tick } from "../base/controls.js";
import { html } from "../base/html.js";
import { problem } from "../base/service.js";
import { change, state } from "../base/state.js";

export const set = (name) => (value) => change("draft", { [name]: value });
export const DraftField = ({ name, ...rest }) =>
  html`<${Field} id=${name} value=${state.draft[name]} set=${set(name)} ...${rest} />`;
export const DraftTick = ({ name, label }) =>
  html`<${Tick} id=${name} label=${label} checked=${state.draft[name]} set=${set(name)} />`;

// A named model goes by its name, which also stands for its defaults.
export const reference = (model) => model.name ?? model.id;
// That of a job which is run again may be too old for the service's list.
export const knownModels = () => [...(state.models ?? []), state.draft.earlier?.document].filter(Boolean);
export const chosenModel = () => knownModels().find((model) => reference(model) === state.draft.model);
export const programText = () => state.draft.programs[state.draft.model] ?? chosenModel()?.program ?? "";
export const dataText = () => state.draft.data ?? asText((state.draft.file ? {} : chosenModel()?.example) ?? {});

export function asText(data) {
  const lines = Object.entries(data).map(([name, value]) => `  ${JSON.stringify(name)}: ${JSON.stringify(value)}`);
  return lines.length ? `{\n${lines.join(",\n")}\n}` : "{}";
}

// Reads "a = 1; b = 2", or one such pair a line.
export function pairs(text, what, form = /^(.+?)[=~](.+)$/) {
  const entries = text.split(/[;\n]/).filter((entry) => entry.trim());
  return entries.map((entry) => {
    const [, name, value] = entry.match(form) ?? [];
    if (!value) throw problem(`In ${what}, "${entry.trim()}" is not of the form name = value.`);
    return [name.trim(), value.trim()];
  });
}

export const namedLists = (text, what) =>
  Object.fromEntries(pairs(text, what).map(([name, list]) => [name, list.split(",").map((each) => each.trim())]));
