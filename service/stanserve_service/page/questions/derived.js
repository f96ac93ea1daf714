// Work that a view starts on a fit, such as its effects. The same question gets the same job back, also after a reload.
import { Action, Warnings } from "../base/controls.js";
import { html } from "../base/html.js";
import { Loaded } from "../base/remote.js";
import { attempt, create, hasEnded, kindOf, pathOf, problem, read, remove } from "../base/service.js";
import { announce } from "../base/state.js";
import { messages, said, standing, subject } from "../base/words.js";
import { Cancel } from "../lists/actions.js";

// A batch that has been retried has ended anew, with other fits.
export const sender =
  (fit, { signal }) =>
  (body) =>
    create(kindOf(fit), body, Date.parse(fit.ended_at), { signal, wait: 1 });

// Gives the work once it has ended. A batch may have failed in part.
export async function ended(started, { signal, report }) {
  let work = await started;
  while (!hasEnded(work)) {
    report(work);
    work = await read(pathOf(work), { signal, wait: 2 });
  }
  if (work.status === "canceled" || work.error) throw problem(work.error?.detail ?? "It was canceled.", { work });
  announce(`Ready: ${subject(work)}.`);
  return work;
}

export const derive = (fit, fields, options) =>
  ended(sender(fit, options)(JSON.stringify({ fit: fit.id, ...fields })), options);

// Like Loaded, for what waits on such work.
export function Derived({ remote, children }) {
  const { error, progress, again } = remote;
  if (progress)
    return html`
      <p class="buttons" aria-busy="true">${subject(progress)}: ${standing(progress)}... <${Cancel} work=${progress} />
        </p>`;
  if (!error?.work) return html`<${Loaded} remote=${remote} waiting="Working it out...">${children}<//>`;
  const startAgain = () => attempt("start again", () => remove(pathOf(error.work)).then(again));
  return html`
    <p class="problem" role="alert">
      ${said(error)} ${!error.work.error?.code.startsWith("invalid") && html`
        <${Action} act=${startAgain}>Start again<//> <a href=${`#${error.work.id}`}>Open its job</a>`}
    </p>`;
}

// The fit's own warnings are on the page already.
export const NewWarnings = ({ fit, work }) =>
  html`<${Warnings} texts=${messages(work).filter((text) => !messages(fit).includes(text))} />`;
