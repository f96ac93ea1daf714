// What the views of a job and of a batch share.
import { Action } from "../base/controls.js";
import { html } from "../base/html.js";
import { hasEnded } from "../base/service.js";
import { time, title } from "../base/words.js";
import { runAgain } from "../form/refill.js";
import { Cancel, Delete } from "../lists/actions.js";

export const Heading = ({ work, facts, children }) => html`
  <h2>${title(work)}</h2>
  <p class="quiet">
    ${[...facts, time(work.created_at)].filter(Boolean).join(" · ")}
    ${work.batch && html` · item ${work.item} of <a href=${`#${work.batch}`}>its batch</a>`}
    ${work.fit && html` · from <a href=${`#${work.fit}`}>its fit</a>`}
  </p>
  <div class="buttons">
    ${children}
    ${!work.fit && (!work.counts || work.by) && html`
      <${Action} key="again" act=${() => runAgain(work)}>Run again with changes<//>`}
    ${!work.batch && html`<${Delete} key="delete" work=${work} />`}
    ${!hasEnded(work) && html`<${Cancel} key="cancel" work=${work} />`}
  </div>`;

// A tab is [address, text, view]. Each is a link, so that Back, a reload and a colleague all come to the same one.
export function Tabs({ work, tab, tabs: given }) {
  const tabs = given.filter(Boolean);
  const [current, text, View] = tabs.find(([address]) => address === tab) ?? tabs[0];
  return html`
    ${tabs.length > 1 && html`
      <nav class="tabs" aria-label="Views of the result">
        ${tabs.map(([address, name]) => html`
          <a key=${address} href=${`#${work.id}${address && `/${address}`}`}
            aria-current=${address === current ? "page" : "false"}>${name}</a>`)}
      </nav>`}
    <section id="view" aria-label=${text}><${View} key=${current} work=${work} /></section>`;
}
