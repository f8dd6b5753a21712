// Bars, and the parts of the tree of causes that they are split into.

import { colour } from "./colours.js";
import { el, extent } from "./dom.js";
import { link } from "./state.js";
import { percent } from "./words.js";

/** @import { Cause, Subject } from "./types.js" */

/** @param {string} cause */
export function swatch(cause) {
  return el("i.swatch", { "--colour": colour(cause) });
}

/** @param {number | null} share @param {string | null} [cause] */
export function bar(share, cause) {
  return el("div.bar", {}, el("i", { "--size": extent(share), "--colour": cause && colour(cause) }));
}

/**
 * A bar of that length. What the parts leave of it stays plain.
 * @param {Subject} subject @param {number} length @param {[string, number][]} parts
 */
export function splitBar(subject, length, parts) {
  const pieces = parts.map(([id, part]) => {
    const title = `${titleOf(subject, id)} ${percent(part)}`;
    return el("i", { "--size": extent(part), "--colour": colour(id), title, "data-cause": id });
  });
  const whole = el(parts.length ? "i.split" : "i", { "--size": extent(length) }, ...pieces);
  return el("div.bar", {}, whole);
}

/** @param {Subject} subject @param {string} id */
export function titleOf(subject, id) {
  return subject.causes.find((cause) => cause.id === id)?.title ?? id.replaceAll("_", " ");
}

/** Without indicators, which are outside the sums. @param {Subject} subject @param {string | null} parent */
export function partsOf(subject, parent) {
  return subject.causes.filter((cause) => cause.parent === parent && !cause.indicator);
}

/**
 * The lowest level that is known under each top cause.
 * @param {Subject} subject @param {Record<string, number | null>} shares @returns {[string, number][]}
 */
export function leaves(subject, shares) {
  /** @param {Cause} cause */
  const known = (cause) => typeof shares[cause.id] === "number";
  return partsOf(subject, null)
    .flatMap((top) => {
      const parts = partsOf(subject, top.id).filter(known);
      const sum = parts.reduce((all, part) => all + Math.max(shares[part.id] ?? 0, 0), 0);
      // Parts that miss their parent would draw it too short or too long.
      return parts.length && Math.abs(sum - (shares[top.id] ?? 0)) < 0.005 ? parts : [top];
    })
    .filter((cause) => (shares[cause.id] ?? 0) > 0)
    .map((cause) => [cause.id, shares[cause.id] ?? 0]);
}

/** @param {Subject} subject @param {Iterable<string>} ids @param {string} tab where a click shows the cause */
export function legend(subject, ids, tab = "causes") {
  const entries = [...new Set(ids)].map((id) =>
    link(".quiet", { tab, cause: id }, swatch(id), titleOf(subject, id)),
  );
  return el("div.legend", {}, ...entries);
}
