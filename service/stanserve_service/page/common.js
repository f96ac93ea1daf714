// Requests, and elements. Text only ever enters the page as text nodes.

export const byId = (id) => document.getElementById(id);
export const hasEnded = (work) => !["queued", "running"].includes(work.status);
export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

export const button = (text, onclick) => element("button", { type: "button", onclick }, text);

function askForKey() {
  const dialog = byId("ask-key");
  if (!dialog.open) dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true })).then(() =>
    sessionStorage.setItem("key", byId("key").value.trim()),
  );
}

// Throws an error that carries the service's problem.
export async function call(path, { body, method = body ? "POST" : "GET", wait } = {}) {
  for (;;) {
    const headers = { "Content-Type": "application/json" };
    if (wait) headers.Prefer = `wait=${wait}`;
    if (sessionStorage.getItem("key")) headers.Authorization = `Bearer ${sessionStorage.getItem("key")}`;
    const reply = await fetch(path, { method, headers, body });
    if (reply.ok) return reply;
    const problem = await reply.json();
    if (reply.status !== 401) throw Object.assign(new Error(problem.detail), { problem });
    await askForKey();
  }
}

export const read = async (path, options) => (await call(path, options)).json();

// A plain link could not send the key.
export async function download(path, name) {
  const href = URL.createObjectURL(await (await call(path)).blob());
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
