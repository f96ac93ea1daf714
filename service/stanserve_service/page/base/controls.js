// The parts that every view is made of.
import { withAdvice } from "./advice.js";
import { html, useState } from "./html.js";

const ROWS_A_PAGE = 40;

export const submitted = (action) => (event) => {
  event.preventDefault();
  action(event);
};

export const Field = ({ label, hint, set, ...rest }) => html`
  <label>${label}<input spellcheck=${false} autocapitalize="off" onInput=${(event) => set(event.target.value)}
    ...${rest} />${hint && html`<small>${hint}</small>`}</label>`;

export const Tick = ({ label, set, ...rest }) =>
  html`
    <label class="tick"><input type="checkbox" onChange=${(event) => set(event.target.checked)} ...${rest} /><span>
      ${label}</span></label>`;

// An option is a value, or a value and its text.
export const optionsOf = (options) =>
  options
    .map((each) => [each].flat())
    .map(([value, text = value]) => html`<option key=${value} value=${value}>${text}</option>`);

export const Select = ({ options = [], set, children, ...rest }) =>
  html`<select onChange=${(event) => set(event.target.value)} ...${rest}>${optionsOf(options)}${children}</select>`;

export const Choice = ({ label, ...rest }) => html`<label>${label}<${Select} ...${rest} /></label>`;

// A button that is `disabled` loses the keyboard's focus, so one that is busy or off only says that it is.
export function Action({ act, isOff = false, children, ...rest }) {
  const [isBusy, setBusy] = useState(false);
  async function press() {
    if (isBusy || isOff) return;
    setBusy(true);
    await Promise.resolve(act()).finally(() => setBusy(false));
  }
  return html`
    <button type="button" aria-busy=${String(isBusy)} aria-disabled=${String(isOff)} onClick=${press} ...${rest}>
      ${children}</button>`;
}

export function FileChooser({ label, choose, ...rest }) {
  const [sending, setSending] = useState(null);
  async function pick({ target }) {
    const [chosen] = target.files;
    if (!chosen) return;
    setSending(chosen.name);
    await choose(chosen);
    setSending(null);
    target.value = ""; // Choosing a corrected file of the same name then counts as a change.
  }
  return html`
    <label class="chooser"><input type="file" onChange=${pick} ...${rest} /><span>
      ${sending ? `Reading ${sending}...` : label}</span></label>`;
}

export const Warnings = ({ texts }) =>
  [...new Set(texts)].map((text) => html`<p class="warning">${withAdvice(text)}</p>`);

// An answer stays while the next question is being entered.
export const Stale = ({ entered, asked, button }) =>
  Object.keys(asked).some((name) => JSON.stringify(asked[name]) !== JSON.stringify(entered[name])) &&
  html`<p class="note">What follows is from before your changes. Press "${button}" to bring it up to date.</p>`;

export const Pager = ({ label, back, on, children }) =>
  (back || on) &&
  html`
    <div class="buttons" role="group" aria-label=${`Pages of ${label}`}>
      <${Action} isOff=${!back} act=${back}>Previous<//><${Action} isOff=${!on} act=${on}>Next<//><span class="quiet"
        aria-live="polite">${children}</span>
    </div>`;

// Pages through `total` things, of which `first` is the first shown.
export const Steps = ({ label, first, size, total, set }) => html`
  <${Pager} label=${label} back=${first > 0 && (() => set(Math.max(first - size, 0)))}
    on=${first + size < total && (() => set(first + size))}>
    ${first + 1} to ${Math.min(first + size, total)} of ${total.toLocaleString("en")} ${label}
  <//>`;

// A long label, such as sd(Intercept|chick), then wraps between its words.
const breakable = (cell) =>
  typeof cell === "string" ? cell.split(/(?<=[|:,])/).map((part) => html`${part}<wbr />`) : cell;

// A column is { heading, cell(row), style }. The first names its row, and stays in view when the others scroll.
export function Table({ label, columns: given, rows, size = ROWS_A_PAGE }) {
  const [wanted, setFirst] = useState(0);
  const [first, columns] = [wanted < rows.length ? wanted : 0, given.filter(Boolean)];
  const [lead, ...others] = columns;
  return html`
    <div class="scroll" tabindex="0" role="region" aria-label=${label}>
      <table>
        <thead><tr>${columns.map(({ heading, style }) => html`<th scope="col" class=${style}>${heading}</th>`)}</tr>
          </thead>
        <tbody>
          ${rows.slice(first, first + size).map(
            (row, place) => html`
            <tr><th scope="row">${breakable(lead.cell(row, first + place))}</th>
              ${others.map(({ cell, style }) => html`<td class=${style}>${cell(row, first + place)}</td>`)}</tr>`,
          )}
        </tbody>
      </table>
    </div>
    <${Steps} label="rows" first=${first} size=${size} total=${rows.length} set=${setFirst} />`;
}

export const Facts = ({ pairs }) =>
  html`<dl>${pairs.filter(Boolean).map(([name, value]) => html`<dt>${name}</dt><dd>${value}</dd>`)}</dl>`;

// What is inside exists only while it is open, so it asks the service for nothing until then.
export function Folded({ summary, children, ...rest }) {
  const [isOpen, setOpen] = useState(false);
  return html`
    <details onToggle=${(event) => setOpen(event.target.open)} ...${rest}><summary>${summary}</summary>
      ${isOpen && children}</details>`;
}

const openAsModal = (dialog) =>
  dialog && queueMicrotask(() => dialog.isConnected && !dialog.open && dialog.showModal());
export const Dialog = ({ label, children, ...rest }) =>
  html`<dialog ref=${openAsModal} aria-label=${label} ...${rest}>${children}</dialog>`;
