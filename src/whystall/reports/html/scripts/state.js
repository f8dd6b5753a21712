// The view's state lives in the URL's fragment, so a link or the back button restores it.

import { el } from "./dom.js";

/** @import { Child } from "./types.js" */
/** @typedef {Record<string, string | number | null>} Changes */

/** @param {string} name */
export function state(name) {
  return new URLSearchParams(location.hash.slice(1)).get(name);
}

/** A position in a list of that length, or null. @param {string} name @param {number} length */
export function position(name, length) {
  const text = state(name) ?? "";
  return /^\d+$/.test(text) && Number(text) < length ? Number(text) : null;
}

/** @param {Changes} changes null removes a value */
function address(changes) {
  const values = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) {
    if (value === null || value === "") values.delete(name);
    else values.set(name, String(value));
  }
  return `#${values}`;
}

/** Changes the state, and draws the page again. @param {Changes} changes */
export function go(changes) {
  history.pushState(null, "", address(changes));
  dispatchEvent(new PopStateEvent("popstate"));
}

/** For a change that the caller draws itself. @param {Changes} changes */
export function remember(changes) {
  history.replaceState(null, "", address(changes));
}

/** @param {string} classes as in ".row" @param {Changes} changes @param {Child[]} children */
export function link(classes, changes, ...children) {
  /** @param {MouseEvent} event */
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  };
  const key = classes + JSON.stringify(changes);
  return el(`a${classes}`, { href: address(changes), onclick, "data-key": key }, ...children);
}

/** Rows and places mean nothing for another subject. @param {number} index */
export function toSubject(index) {
  return { subject: index, cause: null, file: null, line: null, row: null, zoom: null, q: null };
}
