// The table of calls: which rows are open and in what order, and the grid that scrolls through them.

import { cssShare, el, fill, whenShown } from "./dom.js";
import { rememberState, state } from "./state.js";
import { figure, fileName, percent } from "./words.js";

/** @import { CallTable, Calls, Column } from "./types.js" */

const ROW_HEIGHT = 26;
const ROWS_BEYOND_SIGHT = 8;
const MAX_INDENT = 16;
const NAME_ENDING = 10;

/** Decides which rows of a view are listed, and in what order. Nothing recurses, so any depth will do. */
export class CallTree {
  /** @param {Calls} calls @param {CallTable} table */
  constructor(calls, table) {
    this.calls = calls;
    this.table = table;
    this.size = table.depth.length;
    this.parent = new Int32Array(this.size);
    /** A row's subtree is the rows from it up to this one. */
    this.end = new Int32Array(this.size).fill(this.size);
    this.isOpen = new Uint8Array(this.size);
    this.isFolded = new Uint8Array(this.size);
    for (const row of table.folded) this.isFolded[row] = 1;
    this.estimated = new Set(table.estimated);
    this.cut = new Set(table.cut);
    /** This is the search that last opened rows. */
    this.query = "";
    /** @type {number[]} */
    const path = [];
    for (let row = 0; row < this.size; row++) {
      for (const closed of path.splice(table.depth[row])) this.end[closed] = row;
      this.parent[row] = path.at(-1) ?? -1;
      path.push(row);
    }
  }

  /** @param {number} row */
  fullName(row) {
    return this.calls.strings[this.table.name[row]];
  }

  /** @param {number} row */
  name(row) {
    return this.calls.short_names[this.table.name[row]] ?? this.fullName(row);
  }

  /** @param {number} row */
  hasChildren(row) {
    return this.end[row] > row + 1;
  }

  /**
   * The children of row -1 are the top rows.
   *
   * @param {number} row
   */
  children(row) {
    const found = [];
    const end = row < 0 ? this.size : this.end[row];
    for (let child = row + 1; child < end; child = this.end[child]) found.push(child);
    return found;
  }

  /**
   * Opens all the callers of a row.
   *
   * @param {number} row
   */
  reveal(row) {
    for (let caller = this.parent[row]; caller >= 0; caller = this.parent[caller]) this.isOpen[caller] = 1;
  }

  /** @param {string} query @returns {(row: number) => boolean} */
  matcher(query) {
    const wanted = query.toLowerCase();
    const has = (text = "") => wanted !== "" && text.toLowerCase().includes(wanted);
    const isMatch = this.calls.strings.map((text, n) => has(text) || has(this.calls.short_names[n]));
    return (row) => isMatch[this.table.name[row]];
  }

  /**
   * Opens the way to every match, and gives a filter of the rows that match or lie above or under a match.
   *
   * @param {string} query
   *
   * @param {boolean} isTopOnly
   *
   * @returns {Uint8Array | null}
   */
  search(query, isTopOnly) {
    const isNew = query !== this.query;
    this.query = query;
    if (!query) return null;
    const [matches, filter] = [this.matcher(query), new Uint8Array(this.size)];
    const isOnTheWay = new Uint8Array(this.size);
    for (let row = 0; row < this.size; row++) {
      if (!matches(row) || (isTopOnly && this.table.depth[row])) continue;
      if (!filter[row]) filter.fill(1, row, this.end[row]);
      for (let caller = this.parent[row]; caller >= 0 && !isOnTheWay[caller]; caller = this.parent[caller]) {
        filter[caller] = isOnTheWay[caller] = 1;
      }
    }
    if (isNew) this.isOpen = isOnTheWay;
    return filter;
  }

  /**
   * Lists the open rows, with siblings sorted by the column, or by name if it is null.
   *
   * @param {Column | null} column
   *
   * @param {boolean} isAscending
   *
   * @param {Uint8Array | null} filter
   */
  visibleRows(column, isAscending, filter) {
    const sign = isAscending ? 1 : -1;
    /** @type {(a: number, b: number) => number} */
    const order = column
      ? (a, b) =>
          Number(column[a] === null) - Number(column[b] === null) ||
          sign * ((column[a] ?? 0) - (column[b] ?? 0))
      : (a, b) => sign * (Number(this.name(a) > this.name(b)) - Number(this.name(a) < this.name(b)));
    const rows = [];
    const stack = [-1];
    for (let row = stack.pop(); row !== undefined; row = stack.pop()) {
      if (row >= 0) rows.push(row);
      if (row >= 0 && !this.isOpen[row]) continue;
      const children = this.children(row).filter((child) => !filter || filter[child]);
      children.sort((a, b) => this.isFolded[a] - this.isFolded[b] || order(a, b));
      for (const child of children.reverse()) stack.push(child);
    }
    return rows;
  }
}

/** The table of calls. Only the rows in sight are in the page, so a tree of any size scrolls smoothly. */
export class CallGrid {
  /** @param {CallTree} tree @param {string} defaultSort @param {(row: number) => void} onChoice */
  constructor(tree, defaultSort, onChoice) {
    const { inclusive, exclusive, statistics } = tree.table;
    this.tree = tree;
    this.onChoice = onChoice;
    /** @type {Map<string, Column | null>} */
    this.columns = new Map(Object.entries({ name: null, inclusive, exclusive, ...statistics }));
    const wanted = state("sort") ?? "";
    /** This names a column, with a "-" in front if it falls. */
    this.sort = this.columns.has(wanted.replace(/^-/, "")) ? wanted : `-${defaultSort}`;
    this.chosen = -1;
    /** @type {Uint8Array | null} */
    this.filter = null;
    /** @type {number[]} */
    this.rows = [];
    this.head = el("div.call.head", { role: "row" });
    this.body = el("div.calls-body", { role: "rowgroup" });
    this.element = el(
      "div.calls",
      {
        role: "treegrid",
        "aria-label": "Calls",
        tabindex: 0,
        "data-key": "calls",
        "--statistics": Object.keys(statistics).length,
        onscroll: () => this.draw(),
        onkeydown: (event) => this.onKey(event),
      },
      this.head,
      this.body,
    );
    whenShown(() => new ResizeObserver(() => this.draw()).observe(this.element));
  }

  /** Call this after the order, the filter or the open rows have changed. */
  update() {
    const [name, isAscending] = [this.sort.replace(/^-/, ""), this.sort[0] !== "-"];
    this.rows = this.tree.visibleRows(this.columns.get(name) ?? null, isAscending, this.filter);
    this.body.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    const headings = [...this.columns.keys()].map((each) => {
      const onclick = () => {
        this.sort = (each === name ? !isAscending : each === "name") ? each : `-${each}`;
        rememberState({ sort: this.sort });
        this.update();
        this.head.querySelector("button[aria-sort]")?.closest("button")?.focus();
      };
      const order = each === name && (isAscending ? "ascending" : "descending");
      return el(
        `button.${each}`,
        { type: "button", role: "columnheader", "aria-sort": order, onclick },
        each,
      );
    });
    fill(this.head, headings);
    this.draw();
  }

  /** @param {number} row */
  choose(row) {
    this.chosen = row;
    if (!this.rows.includes(row)) {
      this.tree.reveal(row);
      this.update();
    }
    const top = this.offsetOf(row);
    const minScroll = top + 3 * ROW_HEIGHT - this.element.clientHeight;
    this.element.scrollTop = Math.min(Math.max(this.element.scrollTop, minScroll), top);
    this.draw();
    this.onChoice(row);
  }

  /** @param {number} row */
  offsetOf(row) {
    return this.rows.indexOf(row) * ROW_HEIGHT;
  }

  /** @param {number} row */
  toggle(row) {
    this.tree.isOpen[row] ^= 1;
    this.update();
  }

  draw() {
    const first = Math.max(Math.floor(this.element.scrollTop / ROW_HEIGHT) - ROWS_BEYOND_SIGHT, 0);
    const count = Math.ceil(this.element.clientHeight / ROW_HEIGHT) + 2 * ROWS_BEYOND_SIGHT;
    const rows = this.rows.slice(first, first + count);
    // Deep in a tree, the indentation that all these rows share would push their names out of sight.
    const depths = rows.map((row) => this.tree.table.depth[row]);
    const sharedDepth = Math.max(Math.max(...depths) - MAX_INDENT, 0);
    fill(
      this.body,
      rows.map((row, n) => this.row(row, first + n, Math.max(depths[n] - sharedDepth, 0))),
    );
  }

  /** @param {number} row @param {number} position @param {number} indent */
  row(row, position, indent) {
    const { tree } = this;
    const { table, calls } = tree;
    const cells = [...this.columns].map(([name, column]) => {
      if (!column) return null;
      const value = column[row];
      const share = name in table.statistics || value === null ? null : value / calls.total;
      const parts = [
        el("span.value", {}, name === "cv" ? value?.toFixed(3) : figure(value)),
        share !== null && el("span.dim", {}, percent(share)),
      ];
      return el(`div.${name}`, { role: "gridcell", "--size": cssShare(share) }, ...parts);
    });
    const [name, isParent] = [tree.name(row), tree.hasChildren(row)];
    /** @param {MouseEvent} event */
    const onclick = (event) => {
      const isOnArrow = event.target instanceof Element && event.target.matches(".arrow");
      if (isParent && (isOnArrow || event.detail === 2)) this.toggle(row);
      this.choose(row);
    };
    return el(
      row === this.chosen ? "div.call.chosen" : "div.call",
      {
        role: "row",
        "aria-level": table.depth[row] + 1,
        "aria-selected": String(row === this.chosen),
        "aria-expanded": isParent && String(Boolean(tree.isOpen[row])),
        "--top": `${position * ROW_HEIGHT}px`,
        onclick,
      },
      el(
        "div.name",
        { role: "gridcell", "--depth": indent, title: tree.fullName(row) },
        el("i.arrow"),
        // Long names often differ only at their ends, so it is the middle that gives way.
        el(
          "span.function",
          {},
          el("span", {}, name.slice(0, -NAME_ENDING)),
          el("span", {}, name.slice(-NAME_ENDING)),
        ),
        tree.estimated.has(row) && el("small", {}, "(estimated)"),
        tree.cut.has(row) && el("small", {}, "…"),
        table.line[row] &&
          el(
            "small",
            {},
            `${table.depth[row] ? "at " : ""}${fileName(calls.strings[table.file[row]])}:${table.line[row]}`,
          ),
      ),
      ...cells,
    );
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const { tree, chosen, rows } = this;
    const steps = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: 12,
      PageUp: -12,
      End: rows.length,
      Home: -rows.length,
    };
    const step = new Map(Object.entries(steps)).get(event.key);
    if (step && rows.length) {
      this.choose(rows[Math.min(Math.max(rows.indexOf(chosen) + step, 0), rows.length - 1)]);
    } else if (event.key === "ArrowRight" && tree.hasChildren(chosen) && !tree.isOpen[chosen]) {
      this.toggle(chosen);
    } else if (event.key === "ArrowLeft" && tree.isOpen[chosen]) {
      this.toggle(chosen);
    } else if (event.key === "ArrowLeft" && tree.parent[chosen] >= 0) {
      this.choose(tree.parent[chosen]);
    } else return;
    event.preventDefault();
  }
}
