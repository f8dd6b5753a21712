// Figures and places, written as reports/words.py writes them.

/** @import { Finding, Location } from "./types.js" */

/** @type {Map<string, string>} */
export const shortNames = new Map();

/** An exact tie goes to the even digit, as in the report's sentences. @param {number} value @param {number} digits */
function fixed(value, digits) {
  const tie = /^(.*[02468])\.?50{20}$/.exec(value.toFixed(digits + 21));
  return tie ? tie[1] : value.toFixed(digits);
}

/** Like `fixed`, to that many figures. @param {number} value @param {number} figures */
function significant(value, figures) {
  const tie = /^(.*[02468])50{20}(e.*)$/.exec(value.toExponential(figures + 20));
  return Number(tie ? tie[1] + tie[2] : value.toPrecision(figures));
}

/** @param {number | null | undefined} share */
export function percent(share, digits = 1) {
  return share === null || share === undefined ? "?" : `${fixed(100 * share, digits)}%`;
}

/** To three figures. @param {number | null} seconds @returns {string} */
export function duration(seconds) {
  if (seconds === null) return "";
  if (seconds < 0) return `-${duration(-seconds)}`;
  const rounded = significant(seconds, 3);
  const step = [1, 1e-3, 1e-6, 0].findIndex((least) => rounded >= least);
  const value = rounded * 1000 ** step;
  const digits = value >= 99.95 || !value ? 0 : value >= 9.995 ? 1 : 2;
  return `${fixed(value, digits)} ${["s", "ms", "µs", "ns"][step]}`;
}

/** To three figures, with a prefix. @param {number} value */
export function prefixed(value, space = "") {
  const rounded = significant(value, 3);
  const step = [1e15, 1e12, 1e9, 1e6, 1e3, -Infinity].findIndex((least) => rounded >= least);
  return `${Number((rounded / 1000 ** (5 - step)).toPrecision(3))}${space}${"PTGMk"[step] ?? ""}`;
}

/** @param {number} count */
export function amount(count) {
  return count < 10_000 ? String(count) : prefixed(count);
}

/** To four figures. @param {number | null} value */
export function figure(value) {
  if (value === null) return "";
  const size = Math.abs(value);
  if (size >= 1000 && size < 1e7) return Number(fixed(value, 0)).toLocaleString("en-US");
  return size >= 1e7 || (size && size < 1e-4)
    ? significant(value, 4).toExponential(3)
    : String(significant(value, 4));
}

/** @param {number} count @param {string} noun */
export function plural(count, noun, suffix = "s") {
  return `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : suffix}`;
}

/** @param {string} path */
export function fileName(path) {
  return path.split(/[/\\]/).pop() ?? path;
}

/** @param {string | null} name */
export function functionName(name) {
  return name ? (shortNames.get(name) ?? name) : "(no function)";
}

/** @param {Location} at */
export function place(at) {
  if (at.file && at.line) return `${fileName(at.file)}:${at.line}`;
  return at.function ? inFunction(at.function) : "no line";
}

/** A name in brackets, such as "(outside any region)", says where by itself. @param {string} name */
export function inFunction(name) {
  const short = functionName(name);
  return short.startsWith("(") && short.endsWith(")") ? short : `in ${short}`;
}

/** Rounded to 100%, a bound says nothing, and a guess promises no time at all. @param {Finding} finding */
export function gain({ gain: { expected, at_most: most } }) {
  if (most !== null && most < 0.005) return "saves under 1%";
  const about = `about ${percent(Math.min(expected ?? 0, 0.99), 0)}`;
  const guess = expected === null ? "" : expected < 0.005 ? "little" : about;
  const bound = most === null || most >= 0.995 ? "" : `at most ${percent(most, 0)}`;
  return guess || bound ? `saves ${[guess, bound].filter(Boolean).join(", ")}` : "gain unknown";
}
