// Ranked tables of lines and functions.

import { bar, splitBar } from "./bars.js";
import { el, fill, table } from "./dom.js";
import { placeLink } from "./findings.js";
import { link } from "./state.js";
import { functionName, percent, plural } from "./words.js";

/** @import { Line, Place, Subject } from "./types.js" */

const FIRST_ROWS = 8;
const METRICS = new Map([
  ["warp_instructions", "instructions executed"],
  ["latency", "latency from issue to completion, which is not lost time"],
  ["threads_reached", "lanes that reach them"],
]);

/** What the shares of lines are of. @param {Subject} subject */
export function lineMetric({ line_metric: metric, basis, counts }) {
  if (basis === "simulated" && metric === "samples") return "share of warps' cycles";
  if (metric === "samples" && counts.samples) return `share of ${plural(counts.samples, "sample")}`;
  return `share of ${METRICS.get(metric ?? "") ?? metric}`;
}

/** @param {Place} at */
export function keyOf(at) {
  return at.file && at.line ? `${at.line} ${at.file}` : `in ${at.function} ${at.folded}`;
}

/** The first rows, and a button for the others. @template T @param {T[]} rows @param {(row: T) => Node} draw */
export function ranked(rows, draw, first = FIRST_ROWS) {
  const whole = el("div.ranked");
  const showAll = () => fill(whole, [table(null, rows.map(draw))]);
  if (rows.length <= first + 1) return showAll();
  const more = el("button.more", { type: "button", onclick: showAll }, `Show ${rows.length - first} more`);
  return fill(whole, [table(null, rows.slice(0, first).map(draw)), more]);
}

/** @param {Subject} subject @param {(Place | Line)[]} places @param {string | null} cause */
export function lineTable(subject, places, cause) {
  const texts = new Map(subject.lines.map((line) => [keyOf(line), line.text]));
  const hasText = subject.lines.some((line) => line.text);
  return ranked(places, (at) =>
    el(
      "tr",
      {},
      el("td.number", {}, percent(at.share)),
      el(
        "td.gauge",
        {},
        "causes" in at ? splitBar(subject, at.share, Object.entries(at.causes)) : bar(at.share, cause),
      ),
      el(
        hasText ? "td.where" : "td.wide",
        {},
        at.folded ? plural(at.folded, "more line") : placeLink(at, cause),
      ),
      hasText && el("td.wide.code", { title: texts.get(keyOf(at)) }, texts.get(keyOf(at))),
    ),
  );
}

/** @param {Place[]} places @param {string | null} cause @param {boolean} hasCalls */
export function functionTable(places, cause, hasCalls) {
  return ranked(places, (at) => {
    const name = at.folded ? plural(at.folded, "more function") : functionName(at.function);
    const toCalls = { tab: "calls", view: "flat", q: at.function, row: null };
    return el(
      "tr",
      {},
      el("td.number", {}, percent(at.share)),
      el("td.gauge", {}, bar(at.share, cause)),
      el("td.wide", { title: at.function }, hasCalls && at.function ? link(".place", toCalls, name) : name),
    );
  });
}
