// The Calls tab: the flame graph, the table in one of three views, and the details of the chosen row.

import { callDetails } from "./call_details.js";
import { CallGrid, CallTree } from "./call_table.js";
import { card, el, fill, whenShown } from "./dom.js";
import { Flame } from "./flame.js";
import { link, navigate, rememberState, state, stateIndex } from "./state.js";
import { figure, grouped, percent } from "./words.js";

/** @import { CallTable, Calls } from "./types.js" */

const FLAME_HELP = "double-click a box or press Enter on a row to zoom in, and Esc to zoom out";
const MAX_FUNCTIONS_NAMED = 3;

/**
 * A tree knows which of its rows are open, so it outlives the drawing of the tab.
 *
 * @type {WeakMap<CallTable, CallTree>}
 */
const trees = new WeakMap();

/** @param {Calls} calls @param {string} view */
function treeOf(calls, view) {
  const tree = trees.get(calls.views[view]) ?? new CallTree(calls, calls.views[view]);
  trees.set(tree.table, tree);
  return tree;
}

/**
 * `files` are those that the Source tab has.
 *
 * @param {Calls} calls
 *
 * @param {Set<string>} files
 */
export function callsTab(calls, files) {
  const views = Object.keys(calls.views);
  const view = views.find((each) => each === state("view")) ?? "top-down";
  const isTopDown = view === "top-down";
  const tree = treeOf(calls, view);
  const details = el("section.card.chosen-call", { "aria-label": "The chosen row" });
  const matchNote = el("p.note.matches");
  let revealsInFlame = false;

  const grid = new CallGrid(tree, isTopDown ? "inclusive" : "exclusive", (row) => {
    rememberState({ row });
    fill(details, callDetails(tree, view, row, files));
    flame.choose(isTopDown ? row : -1, revealsInFlame);
  });
  /**
   * Chooses a row of the top-down view, and switches to that view if it must.
   *
   * @param {number} row
   */
  const show = (row, opens = false) => {
    if (opens) flame.tree.isOpen[row] = 1;
    if (isTopDown && (!grid.filter || grid.filter[row])) {
      grid.update();
      grid.choose(row);
      if (opens) grid.element.scrollTop = grid.offsetOf(row);
    } else {
      // The second click of a double click must find the same flame graph, so this waits for it.
      const choose = () => flame.element.isConnected && navigate({ view: null, q: null, sort: null, row });
      setTimeout(choose, 400);
    }
  };
  const flame = new Flame(treeOf(calls, "top-down"), show);
  const hottest = calls.hot_path.at(-1) ?? 0;
  grid.element.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && isTopDown && event.target === grid.element) flame.zoom(grid.chosen);
  });

  /** @param {string} query */
  const search = (query) => {
    grid.filter = tree.search(query, view === "callers");
    flame.search(query);
    grid.update();
    fill(matchNote, query ? describeMatches(calls, query, grid.rows.length > 0) : []);
  };
  /** @param {{target: HTMLInputElement}} event */
  const oninput = ({ target }) => {
    rememberState({ q: target.value });
    search(target.value);
    flame.draw();
  };
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== "ArrowDown") return;
    event.preventDefault();
    grid.element.focus();
    const row = grid.rows.find(tree.matcher(state("q") ?? ""));
    if (row !== undefined) grid.choose(row);
  };
  whenShown(() => {
    search(state("q") ?? "");
    // A link names a function in full, and a larger one may have that name within its own.
    const named = grid.rows.find((each) => tree.fullName(each) === state("q"));
    const row =
      stateIndex("row", tree.size) ?? (isTopDown && !grid.filter ? hottest : (named ?? grid.rows[0]));
    if (row !== undefined) grid.choose(row);
    revealsInFlame = true;
  });

  const switches = views.map((each) =>
    link(each === view ? ".current" : "", { view: each, row: null, sort: null }, each),
  );
  const total = `${figure(calls.total)} ${calls.unit === calls.metric ? "" : calls.unit} in all`;
  const toolbar = el(
    "div.toolbar",
    {},
    el("div.switch", {}, ...switches),
    el("input", {
      type: "search",
      placeholder: "Search  /",
      "aria-label": "Search",
      "data-key": "search",
      value: state("q"),
      oninput,
      onkeydown,
    }),
    el("button.plain", { type: "button", onclick: () => show(hottest) }, "Hot path"),
  );
  const pruned = tree.table.note && el("p.note.pruned", {}, tree.table.note);
  const graphAndTable = el(
    "div",
    {},
    card("Flame graph", `${calls.metric} · ${total} · ${FLAME_HELP}`, flame.element),
    el("section.card", {}, toolbar, matchNote, grid.element, pruned),
  );
  return [el("div.columns.call-columns", {}, graphAndTable, details)];
}

/**
 * A function's many small calls may all be missing from the top-down view, so this goes by the flat one.
 *
 * @param {Calls} calls
 *
 * @param {string} query
 *
 * @param {boolean} isInView
 */
function describeMatches(calls, query, isInView) {
  const flat = treeOf(calls, "flat");
  const rows = flat.children(-1).filter(flat.matcher(query));
  if (!rows.length) return [!isInView && "No name has that text."];
  const share = (/** @type {number} */ row) => (flat.table.inclusive[row] ?? 0) / calls.total;
  const largest = rows.sort((a, b) => share(b) - share(a)).slice(0, MAX_FUNCTIONS_NAMED);
  const links = largest.flatMap((row, n) => [
    n > 0 && ", ",
    link(".place", { view: "flat", sort: null, row }, flat.name(row)),
    ` ${percent(share(row))}`,
  ]);
  const more = rows.length - largest.length;
  return ["Inclusive, in all: ", ...links, more > 0 && ` and ${grouped(more)} more`];
}
