// Builds elements. Strings only ever become text nodes, so no name or source line can become markup.

/** @import { Child } from "./types.js" */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

/**
 * An attribute such as "onclick" adds a listener. One such as "--size" sets a CSS property, since the page's
 * policy forbids style attributes.
 *
 * @template {HTMLElement | SVGElement} E
 *
 * @param {E} element
 *
 * @param {Attributes} attributes
 *
 * @param {Child[]} children
 */
function setUp(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === null || value === undefined || value === false) continue;
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, String(value));
  }
  return fill(element, children);
}

/**
 * Replaces the element's children. Anything falsy is skipped, so a caller can write `count && row()`.
 *
 * @template {Element} E
 *
 * @param {E} element
 *
 * @param {Child[]} children
 */
export function fill(element, children) {
  element.replaceChildren();
  for (const child of children) if (child) element.append(child instanceof Node ? child : String(child));
  return element;
}

/**
 * Makes an HTML element. The tag may have classes, as in "td.number".
 *
 * @param {string} tag
 *
 * @param {Attributes} attributes
 *
 * @param {Child[]} children
 */
export function el(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  return setUp(document.createElement(name), { class: classes.join(" ") || null, ...attributes }, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes = {}, ...children) {
  return setUp(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} title @param {string} note @param {Child[]} children */
export function card(title, note, ...children) {
  const heading = el("h2", {}, title, note && el("small", {}, note));
  return el("section.card", { "aria-label": title }, heading, ...children);
}

/**
 * A heading that starts with "#" is aligned for numbers.
 *
 * @param {string[] | null} headings
 *
 * @param {Child[]} rows
 */
export function table(headings, rows) {
  const cells = headings?.map((text) => el(text[0] === "#" ? "th.number" : "th", {}, text.replace("#", "")));
  return el("table", {}, cells && el("thead", {}, el("tr", {}, ...cells)), fill(el("tbody"), rows));
}

/**
 * Turns what stands in backquotes into code.
 *
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`]*)`/).map((part, n) => (n % 2 ? el("code", {}, part) : part));
}

/**
 * Gives a share as a CSS length from 0 to 100%, even if the share is unknown or impossible.
 *
 * @param {number | null | undefined} share
 */
export function cssShare(share) {
  return `${100 * Math.min(Math.max(share ?? 0, 0), 1)}%`;
}

/**
 * Makes a change that removes a button within `old`. If that had the focus, Tab goes on from `heir`.
 *
 * @param {Element} old
 *
 * @param {HTMLElement} heir
 *
 * @param {() => void} change
 */
export function keepingFocus(old, heir, change) {
  const hadFocus = old.contains(document.activeElement);
  change();
  if (!hadFocus) return;
  heir.tabIndex = -1;
  heir.focus({ preventScroll: true });
}

/**
 * Runs the action once the elements that are being built are in the page and have sizes.
 *
 * @param {() => void} action
 */
export function whenShown(action) {
  queueMicrotask(action);
}
