// What the user has entered outlives a reload. It is kept for this tab only, like the key.
import { blankDraft, state, update } from "./state.js";

const TOO_LARGE = "The draft's data was too large for the browser to keep. Choose its file again.";

function save() {
  const { draft, asked, nonce } = state;
  const small = { draft: { ...draft, data: "", file: null, earlier: null }, nonce, formNote: { text: TOO_LARGE } };
  for (const saved of [{ draft, asked, nonce }, small]) {
    try {
      return sessionStorage.setItem("entered", JSON.stringify(saved));
    } catch {
      sessionStorage.removeItem("entered");
    }
  }
}

export function keepAcrossReloads() {
  const saved = JSON.parse(sessionStorage.getItem("entered")) ?? {};
  update({ ...saved, draft: { ...blankDraft(), ...saved.draft } });
  addEventListener("pagehide", save);
  // A phone may discard a hidden tab without another event.
  document.addEventListener("visibilitychange", save);
}
