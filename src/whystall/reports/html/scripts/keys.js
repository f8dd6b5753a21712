// The keys that work on every tab.

import { go, toSubject } from "./state.js";

/** @import { Screen } from "./types.js" */

export const HELP = "1–6 tabs · [ ] previous and next · ↑ ↓ rows · / search · t theme · Esc clears the cause";

/** @param {KeyboardEvent} event @param {Screen} screen */
export function onKey(event, screen) {
  const { key, target } = event;
  const isTyping = target instanceof Element && target.matches("input, select");
  if (isTyping || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  const tab = /^[1-9]$/.test(key) && screen.tabs[Number(key) - 1];
  const subject = screen.chosen + (key === "]" ? 1 : -1);
  if (tab) go({ tab: tab.name.toLowerCase() });
  else if ((key === "[" || key === "]") && subject in screen.names) go(toSubject(subject));
  else if (key === "t") switchTheme();
  else if (key === "Escape") go({ cause: null });
  else if (key === "/") document.querySelector("input")?.focus();
  else if (!(key === "ArrowDown" || key === "ArrowUp") || !step(key === "ArrowDown" ? 1 : -1)) return;
  event.preventDefault();
}

export function switchTheme() {
  go({ theme: document.documentElement.dataset.theme === "dark" ? "light" : "dark" });
}

/** Chooses the next row of the tab's table, if it has one. The calls take their own keys. @param {number} by */
function step(by) {
  const grid = document.querySelector(".calls");
  if (grid instanceof HTMLElement) {
    grid.focus();
    return true;
  }
  const links = [...document.querySelectorAll("[data-arrows] tr:not(.aside) a")];
  const next = links[links.findIndex((each) => each.closest("tr.chosen")) + by];
  if (next instanceof HTMLElement) next.click();
  return next !== undefined;
}
