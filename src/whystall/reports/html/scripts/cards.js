// What several tabs show: findings, explanations, warnings, and ranked tables of lines and functions.

import { bar, colour, splitBar, swatch } from "./bars.js";
import { card, el, fill, keepingFocus, prose, table } from "./dom.js";
import { link } from "./state.js";
import { functionName, percent, place, plural } from "./words.js";

/** @import { Explanation, Explanations, Finding, Line, Location, Place, ProfileWarning, Subject } from "./types.js" */

const FIRST_ROWS = 8;

/**
 * Links to the Source tab, which then shows only that cause.
 *
 * @param {Location} at
 *
 * @param {string | null} cause
 */
export function placeLink(at, cause = null) {
  if (!at.file || !at.line) return el("span.place", { title: at.function }, place(at));
  const anchor = link(".place", { tab: "source", file: at.file, line: at.line, cause }, place(at));
  anchor.title = at.file;
  return anchor;
}

/**
 * `cause` is the title of the finding's cause. A card that `isInPlace` stands under its line, and so neither
 * names nor quotes it.
 *
 * @param {Finding} finding
 *
 * @param {Explanations} explanations
 *
 * @param {{cause?: string | null, isLinked?: boolean, isInPlace?: boolean}} options
 */
export function findingCard(finding, explanations, { cause, isLinked = true, isInPlace = false }) {
  const explanation = explanations[finding.rule];
  const location = isLinked ? placeLink(finding) : el("span.place", {}, place(finding));
  const toCause = { tab: "causes", cause: finding.cause };
  const causeLink = cause && finding.cause && link(".quiet", toCause, swatch(finding.cause), cause);
  const hasPlace = !isInPlace && Boolean(finding.line || finding.function);
  const gain = el(finding.gain.is_worthwhile ? "span.gain.good" : "span.gain", {}, finding.gain.text);
  const stretch = isLinked && stretchLink(finding);
  return el(
    "article.finding",
    { "--colour": finding.cause && colour(finding.cause), "data-rule": finding.rule },
    el("div.heading", {}, el("h3", {}, finding.title), gain),
    (causeLink || hasPlace || stretch) && el("div.trail", {}, causeLink, hasPlace && location, stretch),
    !isInPlace && finding.text && el("pre", {}, finding.text),
    el("p", {}, ...prose(finding.evidence)),
    el("p.fix", {}, el("b", {}, "Fix "), ...prose(finding.fix)),
    explanation &&
      el(
        "details",
        {},
        el("summary", { "data-opens": `${finding.rule} ${finding.line}` }, `More on ${finding.rule}`),
        meaning(explanation),
        ...confirmAndExample(explanation),
      ),
  );
}

/** Leads to the worst stretch of a timeline's finding, with some time around it. @param {Finding} finding */
function stretchLink({ start, end }) {
  if (start === null || end === null) return null;
  const margin = (end - start) / 4;
  return link(".stretch", { tab: "timeline", from: start - margin, to: end + margin }, "its worst stretch");
}

/**
 * Tells of a finding that no longer holds, so with neither a fix nor a gain.
 *
 * @param {Finding} finding
 */
export function goneFinding(finding) {
  const hasPlace = Boolean(finding.line || finding.function);
  return el(
    "article.finding.gone",
    { "data-rule": finding.rule },
    el("div.heading", {}, el("h3", {}, finding.title), el("span.gain.good", {}, "no longer found")),
    el(
      "p.dim",
      {},
      "Before the change",
      hasPlace && `, ${finding.line ? "at " : ""}${place(finding)}`,
      ": ",
      ...prose(finding.evidence),
    ),
  );
}

/** @param {Explanation} explanation */
export function meaning(explanation) {
  return el("p.meaning", {}, ...prose(explanation.meaning));
}

/** @param {Explanation} explanation */
export function confirmAndExample({ confirm, before, after }) {
  /** @param {string} title @param {string} code */
  const example = (title, code) => el("div", {}, el("h4", {}, title), el("pre", {}, code.trimEnd()));
  return [
    el("h4", {}, "How to confirm it"),
    el("p", {}, ...prose(confirm)),
    before && example("Before", before),
    after && example("After", after),
  ];
}

/** @param {ProfileWarning[]} warnings */
export function warningsCard(warnings) {
  const rows = warnings.map(({ code, message }) =>
    el("p.warning", {}, el("b", {}, `${code} `), ...prose(message)),
  );
  return rows.length > 0 && card("Warnings", "", ...rows);
}

/** @param {Place} at */
export function placeKey(at) {
  return at.file && at.line ? `${at.line} ${at.file}` : `in ${at.function} ${at.folded}`;
}

/**
 * Shows the first rows, and a button for the others.
 *
 * @template T
 *
 * @param {T[]} rows
 *
 * @param {(row: T) => Node} draw
 */
export function rankedTable(rows, draw) {
  const container = el("div.ranked");
  if (rows.length <= FIRST_ROWS + 1) return fill(container, [table(null, rows.map(draw))]);
  const showAll = () =>
    keepingFocus(container, container, () => fill(container, [table(null, rows.map(draw))]));
  const button = el(
    "button.more",
    { type: "button", "data-opens": "rows", onclick: showAll },
    `Show ${rows.length - FIRST_ROWS} more`,
  );
  return fill(container, [table(null, rows.slice(0, FIRST_ROWS).map(draw)), button]);
}

/** @param {Subject} subject @param {(Place | Line)[]} places @param {string | null} cause */
export function lineTable(subject, places, cause) {
  const texts = new Map(subject.lines.map((line) => [placeKey(line), line.text]));
  const hasText = subject.lines.some((line) => line.text);
  return rankedTable(places, (at) =>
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
      hasText && el("td.wide.code", { title: texts.get(placeKey(at)) }, texts.get(placeKey(at))),
    ),
  );
}

/** @param {Place[]} places @param {string | null} cause @param {boolean} hasCalls */
export function functionTable(places, cause, hasCalls) {
  return rankedTable(places, (at) => {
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
