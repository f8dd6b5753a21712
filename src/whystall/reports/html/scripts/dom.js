// Builds elements. Strings only ever become text nodes, so no name or source line can become markup.

/** @import { Child } from "./types.js" */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

/**
 * "onclick" is a listener, and "--x" a CSS property, since the page's policy bars style attributes.
 * @template {HTMLElement | SVGElement} E
 * @param {E} element @param {Attributes} attributes @param {Child[]} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === null || value === undefined || value === false) continue;
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, String(value));
  }
  return fill(element, children);
}

/**
 * Puts these in place of what the element holds. As in `count && row()`, a 0 is nothing.
 * @template {Element} E
 * @param {E} element @param {Child[]} children
 */
export function fill(element, children) {
  element.replaceChildren();
  for (const child of children) if (child) element.append(child instanceof Node ? child : String(child));
  return element;
}

/** @param {string} tag with classes, as in "td.number" @param {Attributes} attributes @param {Child[]} children */
export function el(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  return filled(document.createElement(name), { class: classes.join(" ") || null, ...attributes }, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function shape(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} title @param {string} note @param {Child[]} children */
export function card(title, note, ...children) {
  const heading = el("h2", {}, title, note && el("small", {}, note));
  return el("section.card", { "aria-label": title }, heading, ...children);
}

/** @param {string[] | null} headings one that starts with "#" is over numbers @param {Child[]} rows */
export function table(headings, rows) {
  const cells = headings?.map((text) => el(text[0] === "#" ? "th.number" : "th", {}, text.replace("#", "")));
  return el("table", {}, cells && el("thead", {}, el("tr", {}, ...cells)), fill(el("tbody"), rows));
}

/** What stands in backquotes is code. @param {string} text */
export function prose(text) {
  return text.split(/`([^`]*)`/).map((part, n) => (n % 2 ? el("code", {}, part) : part));
}

/** A length in CSS for a share, which may be unknown or impossible. @param {number | null | undefined} share */
export function extent(share) {
  return `${100 * Math.min(Math.max(share ?? 0, 0), 1)}%`;
}

/** Runs once the elements that are being built are in the page and have sizes. @param {() => void} action */
export function whenShown(action) {
  queueMicrotask(action);
}
