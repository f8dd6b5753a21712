// The Calls tab: the flame graph, the table in one of three views, and the chosen row.

import { CallGrid } from "./call_table.js";
import { CallTree } from "./call_tree.js";
import { card, el, fill, whenShown } from "./dom.js";
import { Flame } from "./flame.js";
import { chosenCall } from "./spread.js";
import { go, link, position, remember, state } from "./state.js";
import { figure } from "./words.js";

/** @import { Calls } from "./types.js" */

/** @param {Calls} given @param {Set<string>} files those that the Source tab has */
export function calls(given, files) {
  const views = Object.keys(given.views);
  const view = views.find((each) => each === state("view")) ?? "top-down";
  const isTopDown = view === "top-down";
  const tree = new CallTree(given, given.views[view]);
  const [details, nothing] = [el("div.chosen-call"), el("p.note")];

  const grid = new CallGrid(tree, isTopDown ? "inclusive" : "exclusive", (row) => {
    remember({ row });
    fill(details, chosenCall(tree, row, files));
    flame.choose(isTopDown ? row : -1);
  });
  /** @param {number} row of the top-down view */
  const show = (row) => {
    if (isTopDown && (!grid.kept || grid.kept[row])) grid.choose(row);
    else go({ view: null, q: null, sort: null, row });
  };
  const flame = new Flame(isTopDown ? tree : new CallTree(given, given.views["top-down"]), show);
  const hottest = given.hot_path.at(-1) ?? 0;

  /** @param {string} query */
  const search = (query) => {
    grid.kept = tree.search(query, view === "callers");
    flame.query = query;
    grid.list();
    fill(nothing, [!grid.rows.length && "No name has that text."]);
  };
  /** @param {{target: HTMLInputElement}} event */
  const oninput = ({ target }) => {
    remember({ q: target.value });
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
    const row = position("row", tree.size) ?? (isTopDown && !grid.kept ? hottest : (named ?? grid.rows[0]));
    if (row !== undefined) grid.choose(row);
  });

  const switches = views.map((each) =>
    link(each === view ? ".current" : "", { view: each, row: null, sort: null }, each),
  );
  const total = `${figure(given.total)} ${given.unit === given.metric ? "" : given.unit} in all`;
  return [
    card(
      "Flame graph",
      `${given.metric} · ${total} · double-click to zoom in, or on the top box to zoom out`,
      flame.element,
    ),
    el(
      "section.card",
      {},
      el(
        "div.toolbar",
        {},
        el("div.switch", {}, ...switches),
        el("input", {
          type: "search",
          placeholder: "Search  /",
          "aria-label": "Search",
          value: state("q"),
          oninput,
          onkeydown,
        }),
        el("button.plain", { type: "button", onclick: () => show(hottest) }, "Hot path"),
      ),
      grid.element,
      nothing,
      tree.table.note && el("p.note.pruned", {}, tree.table.note),
      details,
    ),
  ];
}
