// The page as a whole, and its start. Preact draws it from the state, and puts text in only as text.
import { Dialog, submitted } from "./base/controls.js";
import { html, render } from "./base/html.js";
import { keepAcrossReloads } from "./base/saving.js";
import { isOutage, read, useKey } from "./base/service.js";
import { goTo, refreshShown, show, showAddress } from "./base/showing.js";
import { onChange, startSession, state, update } from "./base/state.js";
import { said, subject } from "./base/words.js";
import { Form } from "./form/form.js";
import { DeletionQuestion } from "./lists/actions.js";
import { KINDS, refreshList } from "./lists/listing.js";
import { Lists } from "./lists/lists.js";
import { Shown } from "./result/shown.js";
import { Enlarged } from "./views/plots.js";

const REFRESH_MS = 2000;
const PANES = { request: "New fit", shown: "Result", lists: "Earlier work" };

function KeyQuestion({ problem }) {
  function answer(event) {
    if (!useKey(event.target.elements.key.value)) return;
    showAddress({ movesFocus: false });
    refresh();
  }
  return html`
    <${Dialog} label="Sign in" onClose=${() => update({ keyQuestion: null })}>
      <form onSubmit=${submitted(answer)}>
        <label>This service needs an API key<input id="key" type="password" required autocomplete="off" /></label>
        ${problem && html`<p class="problem" role="alert">${problem}</p>`}
        <button class="primary">Sign in</button>
      </form>
    <//>`;
}

function signOut() {
  show(null);
  startSession("", {});
}

const Header = () => html`
  <header>
    <h1>stanserve</h1>
    <nav aria-label="Parts of the page">
      ${Object.entries(PANES).map(([pane, text]) => html`
        <button aria-current=${String(pane === state.pane)} onClick=${() => goTo(pane)}>${text}</button>`)}
    </nav>
    <a href="docs">API reference</a>
    ${state.key && html`<button onClick=${signOut}>Sign out</button>`}
  </header>`;

const Message = ({ message, outage }) => html`
  <p id="message" class="problem" role="alert">
    ${message ? html`Could not ${message.what}. ${said(message.error)} <button onClick=${() => update({ message: null })}>Dismiss</button>` : outage}
  </p>`;

function Page() {
  const { keyQuestion, enlarged, deleting, message, outage } = state;
  return html`
    <${Header} />
    <main key=${state.session} data-pane=${state.pane}><${Form} /><${Shown} /><${Lists} /></main>
    <p id="announcement" class="unseen" role="status">${state.announcement}</p>
    ${(message || outage) && html`<${Message} message=${message} outage=${outage} />`}
    ${keyQuestion && html`<${KeyQuestion} ...${keyQuestion} />`}
    ${deleting && html`<${DeletionQuestion} work=${deleting} />`}
    ${enlarged && html`<${Enlarged} plot=${enlarged} />`}`;
}

function draw() {
  render(html`<${Page} />`, document.body);
  document.title = state.shown?.work ? `${subject(state.shown.work)} · stanserve` : "stanserve";
}

async function refresh() {
  if (document.hidden || state.keyQuestion || state.isRefreshing) return;
  update({ isRefreshing: true });
  try {
    if (!state.models) {
      const [{ models }, { families }] = await Promise.all([read("models?limit=20"), read("families")]);
      update({ models, families });
    }
    await Promise.all([...KINDS.map(refreshList), refreshShown()]);
    update({ outage: null, contacts: state.contacts + 1 });
  } catch (error) {
    update({ outage: isOutage(error) ? `${error.message} Trying again.` : null });
  }
  update({ isRefreshing: false });
}

onChange(draw);
keepAcrossReloads();
addEventListener("hashchange", () => showAddress());
showAddress({ movesFocus: false });
refresh();
setInterval(refresh, REFRESH_MS);
