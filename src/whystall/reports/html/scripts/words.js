// Writes figures and places as reports/words.py does.

/** @import { Location } from "./types.js" */

/**
 * main.js fills this with the short name of each function.
 *
 * @type {Map<string, string>}
 */
export const shortNames = new Map();

/**
 * Rounds an exact tie to the even digit, as Python does in the report's sentences.
 *
 * @param {number} value
 *
 * @param {number} digits
 */
function fixed(value, digits) {
  const tie = /^(.*[02468])\.?50{20}$/.exec(value.toFixed(digits + 21));
  return tie ? tie[1] : value.toFixed(digits);
}

/**
 * Rounds to that many significant digits, with ties as in `fixed`.
 *
 * @param {number} value
 *
 * @param {number} figures
 */
function significant(value, figures) {
  const tie = /^(.*[02468])50{20}(e.*)$/.exec(value.toExponential(figures + 20));
  return Number(tie ? tie[1] + tie[2] : value.toPrecision(figures));
}

/** @param {number | null | undefined} share */
export function percent(share, digits = 1) {
  return share === null || share === undefined ? "?" : `${fixed(100 * share, digits)}%`;
}

/**
 * Writes three significant digits.
 *
 * @param {number | null} seconds
 *
 * @returns {string}
 */
export function duration(seconds) {
  if (seconds === null) return "";
  if (seconds < 0) return `-${duration(-seconds)}`;
  const rounded = significant(seconds, 3);
  const step = [1, 1e-3, 1e-6, 0].findIndex((threshold) => rounded >= threshold);
  const value = rounded * 1000 ** step;
  const digits = value >= 99.95 || !value ? 0 : value >= 9.995 ? 1 : 2;
  return `${fixed(value, digits)} ${["s", "ms", "µs", "ns"][step]}`;
}

/**
 * Writes three significant digits and an SI prefix.
 *
 * @param {number} value
 */
export function withPrefix(value, space = "") {
  const rounded = significant(value, 3);
  const step = [1e15, 1e12, 1e9, 1e6, 1e3, -Infinity].findIndex((threshold) => rounded >= threshold);
  return `${Number((rounded / 1000 ** (5 - step)).toPrecision(3))}${space}${"PTGMk"[step] ?? ""}`;
}

/** @param {number} count */
export function amount(count) {
  return count < 10_000 ? String(count) : withPrefix(count);
}

/**
 * Writes at least four significant digits.
 *
 * @param {number | null} value
 */
export function figure(value) {
  if (value === null) return "";
  const size = Math.abs(value);
  if (size >= 1000 && size < 1e7) return grouped(Number(fixed(value, 0)));
  return size >= 1e7 || (size && size < 1e-4)
    ? significant(value, 4).toExponential(3)
    : String(significant(value, 4));
}

/**
 * Writes a whole number with commas. `toLocaleString` takes long to start, and for each of many calls.
 *
 * @param {number} count
 */
export function grouped(count) {
  return String(count).replace(/\B(?=(\d{3})+$)/g, ",");
}

/** @param {number} count @param {string} noun */
export function plural(count, noun, suffix = "s") {
  return `${grouped(count)} ${noun}${count === 1 ? "" : suffix}`;
}

/** @param {string} path */
export function fileName(path) {
  return path.split(/[/\\]/).pop() ?? path;
}

/** @param {string | null} name */
export function functionName(name) {
  return name ? (shortNames.get(name) ?? name) : "(no function)";
}

/**
 * A hybrid's kind of core ends a long name, where it would be cut off, so it moves to the front.
 *
 * @param {string} name
 */
export function subjectName(name) {
  return name.replace(/^(.*) \[(cpu_\w+)\]$/s, "$2 · $1");
}

/** @param {Location} at */
export function place(at) {
  if (at.file && at.line) return `${fileName(at.file)}:${at.line}`;
  return at.function ? inFunction(at.function) : "no line";
}

/**
 * A name in brackets, such as "(outside any region)", says where by itself.
 *
 * @param {string} name
 */
export function inFunction(name) {
  const short = functionName(name);
  return short.startsWith("(") && short.endsWith(")") ? short : `in ${short}`;
}
