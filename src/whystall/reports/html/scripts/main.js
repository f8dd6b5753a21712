// Unpacks the data, and draws the page whenever its state changes.

import { diffScreen } from "./diff.js";
import { el, fill } from "./dom.js";
import { HELP, onKey, switchTheme } from "./keys.js";
import { reportScreen } from "./report.js";
import { go, link, state, toSubject } from "./state.js";
import { shortNames } from "./words.js";

/** @import { Diff, Report, Screen, Tab } from "./types.js" */

/** @returns {Promise<Report | Diff>} */
function unpack() {
  const packed = atob(document.getElementById("data")?.textContent ?? "");
  const bytes = new Uint8Array(packed.length);
  for (let n = 0; n < packed.length; n++) bytes[n] = packed.charCodeAt(n);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** @param {Screen} screen @param {Tab} current */
function header({ names, chosen, facts, tabs }, current) {
  const onchange = (/** @type {{target: HTMLSelectElement}} */ event) =>
    go(toSubject(event.target.selectedIndex));
  const hasTwins = new Set(names).size < names.length;
  const options = names.map((name, n) =>
    el("option", { selected: n === chosen }, hasTwins && `${n + 1}. `, name),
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
      el("h1", {}, title),
      el("span.facts", {}, facts.join(" · ")),
      el("span.brand", {}, "whystall"),
    ),
    el(
      "nav",
      {},
      ...links,
      el(
        "button.theme",
        { type: "button", "data-key": "theme", "aria-label": "Light or dark", onclick: switchTheme },
        "◐",
      ),
    ),
  ];
}

const data = await unpack();
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const screen = () => (data.kind === "diff" ? diffScreen(data) : reportScreen(data));
let drawn = "";

function draw() {
  const focused = document.activeElement?.getAttribute("data-key");
  const now = screen();
  const tab = now.tabs.find((each) => each.name.toLowerCase() === state("tab")) ?? now.tabs[0];
  document.documentElement.dataset.theme = state("theme") ?? (prefersDark.matches ? "dark" : "light");
  fill(document.getElementsByTagName("header")[0], header(now, tab));
  fill(document.getElementsByTagName("main")[0], [...tab.draw(), el("footer", {}, HELP)]);
  if (drawn !== `${now.chosen} ${tab.name}`) scrollTo(0, 0);
  drawn = `${now.chosen} ${tab.name}`;
  for (const each of focused ? document.querySelectorAll("[data-key]") : []) {
    if (each instanceof HTMLElement && each.dataset.key === focused) each.focus({ preventScroll: true });
  }
}

for (const [name, short] of data.kind === "report" ? data.short_names : []) shortNames.set(name, short);
// The header wraps in a narrow window, and a listing's headings stick below it.
new ResizeObserver(([{ borderBoxSize }]) =>
  document.documentElement.style.setProperty("--header", `${borderBoxSize[0].blockSize}px`),
).observe(document.getElementsByTagName("header")[0]);
addEventListener("popstate", draw);
addEventListener("keydown", (event) => onKey(event, screen()));
prefersDark.addEventListener("change", draw);
draw();
