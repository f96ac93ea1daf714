// What a view needs from the service, and what the user has entered in it.
import { html, useEffect, useState } from "./html.js";
import { isOver } from "./service.js";
import { change, state } from "./state.js";
import { said } from "./words.js";

// Runs `load({ signal, report })` whenever `needs`, a JSON value, changes, and again after an outage.
// Gives { value, error, progress, again }. With `keeps`, the last value stands until there is a new one.
export function useRemote(load, needs, { delay = 0, keeps = false } = {}) {
  const [found, setFound] = useState({});
  const [round, setRound] = useState(0);
  const key = JSON.stringify([needs, round]);
  useEffect(() => {
    const ending = new AbortController();
    const { signal } = ending;
    const set = (fields) => signal.aborted || setFound({ key, ...fields });
    const report = (progress) => set({ progress });
    const start = async () => load({ signal, report });
    const timer = setTimeout(
      () =>
        start().then(
          (value) => set({ value }),
          (error) => set({ error }),
        ),
      delay,
    );
    return () => {
      clearTimeout(timer);
      ending.abort();
    };
  }, [key]);
  const current = found.key === key ? found : { value: keeps ? found.value : undefined };
  const again = () => setRound(round + 1);
  const isWorthRepeating = isOver(current.error) && !current.error.isLate;
  useEffect(() => void (isWorthRepeating && again()), [isWorthRepeating]);
  return { ...current, again };
}

// Shows `children(value)` once there is one.
export function Loaded({ remote: { value, error, again }, waiting = "Loading...", children }) {
  if (value !== undefined) return children(value);
  if (!error) return html`<p class="quiet" aria-busy="true">${waiting}</p>`;
  const isLasting = error.code?.startsWith("invalid") || !error.code;
  return html`
    <p class="problem" role="alert">
      ${said(error)} ${!isLasting && html`<button type="button" onClick=${again}>Try again</button>`}</p>`;
}

// Like useState for an object, but it outlives the view and a reload, and its setter changes only the fields given.
export function useEntered(work, view, initial) {
  const key = `${work.id}/${view}`;
  const now = () => ({ ...initial, ...state.asked[key] });
  return [now(), (changes) => change("asked", { [key]: { ...now(), ...changes } })];
}
