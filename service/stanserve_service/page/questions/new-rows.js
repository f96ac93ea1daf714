// New rows that the user types.
import { Choice, Field } from "../base/controls.js";
import { html } from "../base/html.js";
import { readAll } from "../base/service.js";
import { announce } from "../base/state.js";

const short = (value) => (typeof value === "number" ? Number(value.toPrecision(6)) : value);
export const fittedRange = ({ least, most }) => `${short(least)} to ${short(most)}`;

// A column with the role "part" says which fit of a batch the row is for. One that `isOpen` takes labels beyond its levels.
function Cell({ column, list, ...rest }) {
  const { name, kind, role, levels, least, isOpen } = column;
  const hint = least === undefined ? null : `Fitted: ${fittedRange(column)}`;
  if (role === "part") return html`<${Field} label=${name} list=${list} placeholder="every one" ...${rest} />`;
  if (kind === "number")
    return html`<${Field} label=${name} hint=${hint} type="number" step="any" required ...${rest} />`;
  if (kind === "date")
    return html`<${Field} label=${name} hint=${hint} placeholder="2030-12-31" required ...${rest} />`;
  if (isOpen)
    return html`<${Field} label=${name} hint=${role === "group" && "Known or new"} list=${list} required ...${rest} />`;
  return html`<${Choice} label=${name} options=${[["", "choose"], ...levels.map(String)]} required ...${rest} />`;
}

export function NewRows({ columns, rows, set }) {
  function setRows(now, focused, text) {
    set(now);
    announce(text);
    document.querySelectorAll("#new-rows fieldset")[focused].querySelector("input, select")?.focus();
  }
  const setCell = (place, name) => (value) =>
    set(rows.map((row, other) => (other === place ? { ...row, [name]: value } : row)));
  const remove = (place) =>
    setRows(
      rows.filter((_, other) => other !== place),
      Math.max(place - 1, 0),
      `Removed row ${place + 1}.`,
    );
  return html`
    <div id="new-rows">
      ${columns.map(({ levels = [] }, index) => html`
        <datalist id=${`levels-${index}`}>
          ${levels.map((level) => html`<option value=${String(level)} />`)}</datalist>`)}
      ${rows.map(
        (row, place) => html`
        <fieldset>
          <legend>Row ${place + 1}</legend>
          <div class="cells">
            ${columns.map((column, index) => html`
              <${Cell} key=${column.name} column=${column} list=${`levels-${index}`} value=${row[column.name] ?? ""}
                set=${setCell(place, column.name)} />`)}
            ${rows.length > 1 && html`
              <button type="button" aria-label=${`Remove row ${place + 1}`}
                onClick=${() => remove(place)}>Remove</button>`}
          </div>
        </fieldset>`,
      )}
      <button type="button"
        onClick=${() => setRows([...rows, rows.at(-1)], rows.length, "Added a copy of the last row.")}>Add a row</button>
    </div>`;
}

// Gives the rows as an object of columns. One that leaves a part's label empty stands for every part that suits it.
export async function typedTable(work, columns, typed, options) {
  const parts = columns.filter(({ role }) => role === "part").map(({ name }) => name);
  const isOpen = (row) => parts.some((name) => !row[name]?.trim());
  const items = typed.some(isOpen) ? await readAll(`batches/${work.id}/items`, "jobs", {}, options) : [];
  const filled = (row) => {
    const suiting = items.filter(({ labels }) =>
      parts.every((name) => [labels[name], "", undefined].includes(row[name]?.trim())),
    );
    return suiting.length
      ? suiting.map(({ labels }) => ({ ...row, ...Object.fromEntries(parts.map((name) => [name, labels[name]])) }))
      : row;
  };
  const rows = typed.flatMap((row) => (isOpen(row) ? filled(row) : row));
  const cell = ({ kind, levels }, text = "") =>
    !text.trim()
      ? null
      : kind === "number"
        ? Number(text)
        : (levels?.find((level) => String(level) === text) ?? text.trim());
  // With no predictors, any column says how many rows are wanted.
  if (!columns.length) return { row: rows.map((_, place) => place + 1) };
  return Object.fromEntries(columns.map((column) => [column.name, rows.map((row) => cell(column, row[column.name]))]));
}
