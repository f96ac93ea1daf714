// Preact draws the page, and htm gives it templates that need no build.
import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

export { useEffect, useState } from "../vendor/hooks.js";
export { render } from "../vendor/preact.js";
export const html = htm.bind(h);
