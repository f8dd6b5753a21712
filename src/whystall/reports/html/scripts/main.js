// Starts the page: unpacks the data, draws it whenever the state changes, and handles the keys.
//
// report.js and diff.js each make a screen, which is a list of subjects and of tabs. A tab is a function from
// the data and the state to elements, and computes no figure of its own.

import { diffScreen } from "./diff.js";
import { el, fill } from "./dom.js";
import { reportScreen } from "./report.js";
import { link, navigate, rememberState, state, toSubject } from "./state.js";
import { shortNames } from "./words.js";

/** @import { Diff, Report, Screen, Tab } from "./types.js" */

const HELP =
  "1–9 tabs · [ ] previous and next · ↑ ↓ rows · / search · t theme · Esc clears a filter or a zoom";

const data = await unpack();
const [header, main] = ["header", "main"].map(
  (tag) => /** @type {HTMLElement} */ (document.querySelector(tag)),
);
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const screen = () => (data.kind === "diff" ? diffScreen(data) : reportScreen(data));
// The address holds the theme for a link's sake, but going back must not change it.
let theme = state("theme");
let lastDrawn = "";
let lastLine = "";
/** These are the keys of the lists and details that the reader has opened. */
const opened = new Set();

/** Builds the whole page anew, and keeps what the reader had opened and focused. */
function draw() {
  const hadFocus = document.activeElement !== document.body;
  const focused = document.activeElement?.getAttribute("data-key");
  const current = screen();
  const tab = current.tabs.find((each) => each.name.toLowerCase() === state("tab")) ?? current.tabs[0];
  const isSameView = lastDrawn === `${current.chosen} ${tab.name}`;
  const scrolled = isSameView ? scrollY : 0;
  lastDrawn = `${current.chosen} ${tab.name}`;
  if (theme !== state("theme")) rememberState({ theme });
  document.documentElement.dataset.theme = theme ?? (prefersDark.matches ? "dark" : "light");
  fill(header, headerOf(current, tab));
  fill(main, [...tab.draw(), el("footer", {}, HELP)]);
  for (const each of main.querySelectorAll("[data-opens]")) {
    if (each instanceof HTMLElement && opened.delete(keyOfOpener(each))) each.click();
  }
  scrollTo(0, scrolled);
  // A link to a line may still be there, far out of sight, so the line itself takes the focus.
  const line = `${state("file")}:${state("line")}`;
  if (hadFocus) restoreFocus(state("line") && line !== lastLine ? null : focused);
  lastLine = line;
}

/**
 * If the element is gone, the chosen row or else the tab gets the focus, so Tab goes on from there.
 *
 * @param {string | null | undefined} key
 */
function restoreFocus(key) {
  const same = [...document.querySelectorAll("[data-key]")].find(
    (each) => each.getAttribute("data-key") === key,
  );
  const target = same ?? main.querySelector(".calls, [data-arrows] tr.chosen a") ?? main;
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/** @param {Element} opener */
function keyOfOpener(opener) {
  const section = opener.closest("section")?.getAttribute("aria-label");
  return `${lastDrawn} ${section} ${opener.getAttribute("data-opens")}`;
}

/** @param {MouseEvent} event */
function noteOpened({ target }) {
  const opener = target instanceof Element && target.closest("[data-opens]");
  if (opener && !opened.delete(keyOfOpener(opener))) opened.add(keyOfOpener(opener));
}

for (const [name, short] of data.kind === "report" ? data.short_names : []) shortNames.set(name, short);
// The header wraps in a narrow window, and a listing's headings stick below it.
new ResizeObserver(([{ borderBoxSize }]) =>
  document.documentElement.style.setProperty("--header", `${borderBoxSize[0].blockSize}px`),
).observe(header);
addEventListener("popstate", draw);
addEventListener("keydown", (event) => onKey(event, screen()));
addEventListener("click", noteOpened, { capture: true });
prefersDark.addEventListener("change", draw);
draw();

/** @returns {Promise<Report | Diff>} */
function unpack() {
  const packed = atob(document.getElementById("data")?.textContent ?? "");
  const bytes = new Uint8Array(packed.length);
  for (let n = 0; n < packed.length; n++) bytes[n] = packed.charCodeAt(n);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** @param {Screen} screen @param {Tab} current */
function headerOf({ names, chosen, facts, tabs }, current) {
  const onchange = (/** @type {{target: HTMLSelectElement}} */ event) =>
    navigate(toSubject(event.target.selectedIndex));
  const hasDuplicates = new Set(names).size < names.length;
  const options = names.map((name, n) =>
    el("option", { selected: n === chosen }, hasDuplicates && `${n + 1}. `, name),
  );
  const title =
    names.length > 1
      ? el("select", { "aria-label": "Subject", "data-key": "subject", onchange }, ...options)
      : names[0];
  const links = tabs.map((tab) =>
    link(tab === current ? ".current" : "", { tab: tab.name.toLowerCase() }, tab.name),
  );
  for (const each of links) each.dataset.key = each.textContent ?? "";
  links[tabs.indexOf(current)].ariaCurrent = "page";
  return [
    el(
      "div.title",
      {},
      el("h1", { title: names[chosen] }, title),
      el("span.facts", {}, facts.join(" · ")),
      el("span.brand", {}, "whystall"),
    ),
    el(
      "nav",
      {},
      ...links,
      // The header never scrolls away, so filtered shares cannot pass for whole ones.
      el("span.filters", {}, current.filter?.()),
      el(
        "button.theme",
        { type: "button", "data-key": "theme", "aria-label": "Light or dark", onclick: switchTheme },
        "◐",
      ),
    ),
  ];
}

/** @param {KeyboardEvent} event @param {Screen} screen */
function onKey(event, screen) {
  const { key, target } = event;
  const isIn = (/** @type {string} */ tag) => target instanceof Element && target.matches(tag);
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (isIn("input")) {
    if (key === "Escape" && !state("q")) restoreFocus(null);
    return;
  }
  const isArrow = (key === "ArrowDown" || key === "ArrowUp") && !isIn("select");
  const tab = /^[1-9]$/.test(key) && screen.tabs[Number(key) - 1];
  const subject = screen.chosen + (key === "]" ? 1 : -1);
  if (tab) navigate({ tab: tab.name.toLowerCase() });
  else if ((key === "[" || key === "]") && subject in screen.names) navigate(toSubject(subject));
  else if (key === "t") switchTheme();
  else if (key === "Escape") {
    rememberState({ cause: null, function: null, zoom: null, q: null });
    draw();
  } else if (key === "/") search(screen);
  else if (!(isArrow && moveChoice(key === "ArrowDown" ? 1 : -1))) return;
  event.preventDefault();
}

/** Goes to the first tab that has a search, unless this one has. @param {Screen} screen */
function search({ tabs }) {
  const tab = tabs.find((each) => each.name === "Places" || each.name === "Calls");
  if (tab && !document.querySelector("input")) navigate({ tab: tab.name.toLowerCase() });
  document.querySelector("input")?.focus();
}

function switchTheme() {
  theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  draw();
}

/**
 * Chooses the next or previous row of the tab's table, and says whether it has one. The table of calls
 * handles its own keys, so it only gets the focus.
 *
 * @param {number} by
 */
function moveChoice(by) {
  const grid = document.querySelector(".calls");
  if (grid instanceof HTMLElement) {
    grid.focus();
    return true;
  }
  const links = [...document.querySelectorAll("[data-arrows] tr:not(.aside) a")];
  const next = links[links.findIndex((each) => each.closest("tr.chosen")) + by];
  if (next instanceof HTMLElement) {
    next.focus();
    next.click();
  }
  return next !== undefined;
}
