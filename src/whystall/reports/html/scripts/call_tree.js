// Which rows of a view are listed, and in what order. Nothing recurses, so any depth will do.

/** @import { Calls, CallTable, Column } from "./types.js" */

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

  /** @param {number} row or -1 for the top */
  children(row) {
    const found = [];
    const end = row < 0 ? this.size : this.end[row];
    for (let child = row + 1; child < end; child = this.end[child]) found.push(child);
    return found;
  }

  /** @param {number} row */
  reveal(row) {
    for (let above = this.parent[row]; above >= 0; above = this.parent[above]) this.isOpen[above] = 1;
  }

  /** @param {string} query @returns {(row: number) => boolean} */
  matcher(query) {
    const wanted = query.toLowerCase();
    const has = (text = "") => wanted !== "" && text.toLowerCase().includes(wanted);
    const isMatch = this.calls.strings.map((text, n) => has(text) || has(this.calls.short_names[n]));
    return (row) => isMatch[this.table.name[row]];
  }

  /**
   * Opens the way to every match.
   * @param {string} query @param {boolean} isTopOnly
   * @returns {Uint8Array | null} for each row, whether it is a match or lies above or under one
   */
  search(query, isTopOnly) {
    if (!query) return null;
    const [matches, kept] = [this.matcher(query), new Uint8Array(this.size)];
    this.isOpen.fill(0);
    for (let row = 0; row < this.size; row++) {
      if (!matches(row) || (isTopOnly && this.table.depth[row])) continue;
      if (!kept[row]) kept.fill(1, row, this.end[row]);
      for (let above = this.parent[row]; above >= 0 && !this.isOpen[above]; above = this.parent[above]) {
        kept[above] = this.isOpen[above] = 1;
      }
    }
    return kept;
  }

  /** @param {Column | null} column null sorts by name @param {boolean} isRising @param {Uint8Array | null} kept */
  listed(column, isRising, kept) {
    const sign = isRising ? 1 : -1;
    /** @type {(a: number, b: number) => number} */
    const order = column
      ? (a, b) =>
          Number(column[a] === null) - Number(column[b] === null) ||
          sign * ((column[a] ?? 0) - (column[b] ?? 0))
      : (a, b) => sign * (Number(this.name(a) > this.name(b)) - Number(this.name(a) < this.name(b)));
    const rows = [];
    const waiting = [-1];
    for (let row = waiting.pop(); row !== undefined; row = waiting.pop()) {
      if (row >= 0) rows.push(row);
      if (row >= 0 && !this.isOpen[row]) continue;
      const children = this.children(row).filter((child) => !kept || kept[child]);
      children.sort((a, b) => this.isFolded[a] - this.isFolded[b] || order(a, b));
      for (const child of children.reverse()) waiting.push(child);
    }
    return rows;
  }
}
