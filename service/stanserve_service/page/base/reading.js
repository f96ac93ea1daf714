// The choices for a file that the service cannot read by itself, or reads wrongly.
import { Choice, Field } from "./controls.js";
import { html } from "./html.js";

const MARKS = [
  ["", "detected"],
  [".", "point"],
  [",", "comma"],
];

// `readAgain` is null once the browser no longer has the file, as after a reload.
export function Reading({ file, decimal, encoding, set, readAgain }) {
  const isDoubtful = Boolean(file.problem || file.kinds.some(({ problem }) => problem));
  const given = [decimal && `decimal ${MARKS.find(([mark]) => mark === decimal)[1]}`, encoding.trim()].filter(Boolean);
  function setMark(mark) {
    set({ decimal: mark });
    readAgain?.({ decimal: mark, encoding });
  }
  return html`
    <details open=${isDoubtful}>
      <summary>How the file is read${given.length > 0 && `: ${given.join(", ")}`}</summary>
      <div class="fields">
        <${Choice} label="Decimal mark" value=${decimal} options=${MARKS} set=${setMark} />
        <${Field} label="Encoding" placeholder="detected" value=${encoding} set=${(text) => set({ encoding: text })}
          onChange=${() => readAgain?.({ decimal, encoding })} />
      </div>
      ${!readAgain && html`<p class="quiet">After changing these, choose the file again.</p>`}
    </details>`;
}
