// A job's plots, which the service draws.
import { Action, Choice, Dialog, Field, submitted } from "../base/controls.js";
import { addressOf, download, fileName } from "../base/downloads.js";
import { html } from "../base/html.js";
import { Loaded, useEntered, useRemote } from "../base/remote.js";
import { query, readBlob } from "../base/service.js";
import { update } from "../base/state.js";

const OF_DRAWS = {
  trace: "Each chain's draws, in order",
  density: "The spread of the draws",
  rank: "Ranks, which are flat if the chains agree",
  pairs: "Parameters against each other",
  forest: "Medians and intervals",
};
const OF_FITS = { ppc: "The data beside what the model would produce", residuals: "Residuals" };
const OF_FORMULAS = {
  effect: "The expected outcome along each predictor",
  coefficients: "Coefficients and their intervals",
  groups: "How each group differs",
};
const KINDS = { ...OF_DRAWS, ...OF_FITS, ...OF_FORMULAS };

export function Plot({ job, kind, variables }) {
  const path = (format) => `jobs/${job.id}/plots/${kind}?${query({ variables, format })}`;
  async function draw({ signal }) {
    const url = addressOf(await readBlob(path("png"), { signal }));
    signal.addEventListener("abort", () => URL.revokeObjectURL(url));
    return url;
  }
  const alt = `${kind} plot: ${KINDS[kind]}`;
  return html`
    <${Loaded} remote=${useRemote(draw, path())} waiting="Drawing...">
      ${(url) => html`
        <figure>
          <img src=${url} alt=${alt} onClick=${() => update({ enlarged: { url, alt } })} />
          <figcaption class="buttons">
            <span class="quiet">${KINDS[kind]}.</span>
            <button type="button" aria-label=${`Enlarge the ${kind} plot`}
              onClick=${() => update({ enlarged: { url, alt } })}>Enlarge</button>
            <${Action} aria-label=${`Download the ${kind} plot`}
              act=${() => download(path("png"), fileName(job, `${kind}.png`))}>Download<//>
          </figcaption>
        </figure>`}
    <//>`;
}

export const Enlarged = ({ plot }) => html`
  <${Dialog} id="enlarged" label=${plot.alt} onClose=${() => update({ enlarged: null })}>
    <form method="dialog"><button>Close</button></form>
    <img src=${plot.url} alt=${plot.alt} />
  <//>`;

export function Plots({ work: job }) {
  const [{ kind, typed, variables }, enter] = useEntered(job, "plots", {
    kind: job.fit ? "forest" : "trace",
    typed: "",
    variables: "",
  });
  const kinds = { ...OF_DRAWS, ...(job.method !== "effects" && OF_FITS), ...(job.formula && !job.fit && OF_FORMULAS) };
  // The plots of draws take parameters, and each of the others takes names of its own sort.
  const choose = (now) =>
    enter(now in OF_DRAWS && kind in OF_DRAWS ? { kind: now } : { kind: now, typed: "", variables: "" });
  return html`
    <form class="inline" onSubmit=${submitted(() => enter({ variables: typed }))}>
      <${Choice} id="plot-kind" label="Plot" value=${kind}
        options=${Object.entries(kinds).map(([name, text]) => [name, `${name}: ${text}`])} set=${choose} />
      <${Field} id="plot-variables" label="Only these, with commas between" value=${typed}
        set=${(text) => enter({ typed: text })} />
      <button>Draw</button>
    </form>
    <${Plot} job=${job} kind=${kind} variables=${variables} />`;
}
