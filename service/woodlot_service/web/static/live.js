// Keeps a part of the page up to date, by fetching the page again while its tab is visible.

import { send } from "./api.js";
import { showLocalTimes } from "./times.js";

const PAUSE_MS = 2000;

export async function live(part) {
  let shown = part.innerHTML;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (document.hidden) continue;
    const html = await send("GET", location.href).then((reply) => reply.text()).catch(() => "");
    const fresh = new DOMParser().parseFromString(html, "text/html").getElementById(part.id);
    if (!fresh || fresh.innerHTML === shown) continue;
    shown = fresh.innerHTML;
    const focused = part.contains(document.activeElement) && document.activeElement.href;
    part.replaceChildren(...fresh.childNodes);
    showLocalTimes(part);
    [...part.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
  }
}
