// The screen of a comparison: what changed, by cause and by place.

import { bar, swatch } from "./bars.js";
import { findingCard, goneFinding, meaning, warningsCard } from "./cards.js";
import { card, el, fill, keepingFocus, prose, table } from "./dom.js";
import { link, rememberState, state, stateIndex, toSubject } from "./state.js";
import { duration, subjectName } from "./words.js";

/** @import { Change, Diff, Finding, Pair, Screen } from "./types.js" */

const ROWS_IN_SUMMARY = 8;
const ROWS_AT_ONCE = 500;
const MIN_NOTABLE_RATIO = 1.25;
const NOISE_NOTE = "grey changes are within noise, which is wider for smaller parts";
/** @type {Map<string, (row: Change) => number>} */
const SORT_KEYS = new Map([
  ["before", (row) => row.before ?? 0],
  ["after", (row) => row.after ?? 0],
  ["change", (row) => Math.abs((row.after ?? 0) - (row.before ?? 0))],
  ["ratio", (row) => (row.verdict === "same" ? 0 : factor(row))],
]);

/** @param {Diff} diff @returns {Screen} */
export function diffScreen(diff) {
  const sizes = diff.pairs.map((each) => Math.abs((each.seconds_after ?? 0) - (each.seconds_before ?? 0)));
  const chosen = stateIndex("subject", diff.pairs.length) ?? Math.max(sizes.indexOf(Math.max(...sizes)), 0);
  const pair = diff.pairs.at(chosen);
  const tabs = [
    { name: "Summary", draw: () => summaryTab(diff, pair) },
    pair?.causes.length && { name: "Causes", draw: () => causesTab(diff, pair) },
    pair?.rows.length && {
      name: "Places",
      draw: () => [card("Places", NOISE_NOTE, ...searchableTable(pair.rows, false))],
    },
    pair?.calls.length && {
      name: "Calls",
      draw: () => [
        card("Calls", `with what they call · ${NOISE_NOTE}`, ...searchableTable(pair.calls, true)),
      ],
    },
  ];
  const names = diff.pairs.map((each) => subjectName(each.short_name));
  const facts = [diff.inputs.join(" → "), diff.devices.join(" → ")].filter(Boolean);
  return { names, chosen, facts, tabs: tabs.flatMap((tab) => tab || []) };
}

/** @param {Diff} diff @param {Pair | undefined} pair */
function summaryTab(diff, pair) {
  /** @param {string} title @param {Finding[]} findings */
  const findingsCard = (title, findings) =>
    findings.length > 0 &&
    card(title, "", ...findings.map((each) => findingCard(each, diff.explanations, { isLinked: false })));
  /** @param {string} title @param {string[]} sentences */
  const sentenceCard = (title, sentences) =>
    sentences.length > 0 && card(title, "", ...sentences.map((each) => el("p", {}, ...prose(each))));
  const differences = diff.differences.map((each) => el("p.warning", {}, ...prose(each)));
  const pairsCard = diff.pairs.length > 1 && card("Pairs", "", ...differences, pairTable(diff, pair));
  const allPlacesLink =
    (pair?.rows.length ?? 0) > Math.min(pair?.main_rows.length ?? 0, ROWS_IN_SUMMARY) &&
    link(".more", { tab: "places", sort: null }, "Show all");
  const inSummary = pair?.main_rows.slice(0, ROWS_IN_SUMMARY).map((row) => row.name) ?? [];
  const byRatio = sorted(pair?.rows ?? [], "ratio")
    .filter((row) => row.before && row.after && row.verdict !== "same" && factor(row) >= MIN_NOTABLE_RATIO)
    .slice(0, ROWS_IN_SUMMARY);
  return [
    diff.total && el(`p.total.${diff.total.verdict}`, {}, diff.total.description),
    pair && el(`p.verdict.${pair.verdict}`, {}, pair.description),
    pair && sentenceCard("What else differs", pair.differences),
    diff.pairs.length <= ROWS_IN_SUMMARY && pairsCard,
    pair?.main_causes.length && card("Causes", "", changeTable(pair.main_causes)),
    pair?.main_rows.length &&
      card(
        "Places",
        `largest change first · ${NOISE_NOTE}`,
        changeTable(pair.main_rows.slice(0, ROWS_IN_SUMMARY)),
        allPlacesLink,
      ),
    (pair?.rows.length ?? 0) > 1 &&
      byRatio.some((row) => !inSummary.includes(row.name)) &&
      card(
        "Largest ratios",
        "",
        changeTable(byRatio),
        link(".more", { tab: "places", sort: "ratio" }, "Show all"),
      ),
    pair &&
      el(
        "div.columns",
        {},
        findingsCard("Findings that cost more time", pair.findings_new),
        pair.findings_gone.length > 0 &&
          card("Findings that are gone", "", ...pair.findings_gone.map(goneFinding)),
        findingsCard("Uncovered findings, which cost no more than before", pair.findings_uncovered),
      ),
    diff.pairs.length > ROWS_IN_SUMMARY && pairsCard,
    sentenceCard("Not compared", diff.unpaired),
    ...diff.added.map((each) => findingsCard(`New in ${each.short_name}`, each.findings)),
    warningsCard(diff.warnings),
  ];
}

/** @param {Diff} diff @param {Pair | undefined} chosen */
function pairTable(diff, chosen) {
  const rows = diff.pairs.map((each, index) =>
    el(
      each === chosen ? "tr.chosen" : "tr",
      {},
      el("td.wide", {}, link("", toSubject(index), each.short_name)),
      el("td.number", {}, duration(each.seconds_before)),
      el("td.number", {}, duration(each.seconds_after)),
      el(`td.number.${each.verdict}`, {}, each.short_verdict),
    ),
  );
  return table(["", "#before", "#after", "#verdict"], rows);
}

/** @param {Diff} diff @param {Pair} pair */
function causesTab(diff, pair) {
  const chosen = pair.causes.find((each) => each.cause === state("cause"));
  const explanation = diff.explanations[chosen?.cause ?? ""];
  return [
    chosen && explanation && card(chosen.name, "", meaning(explanation)),
    card("Causes", "", el("div", { "data-arrows": "" }, changeTable(pair.causes))),
  ];
}

/**
 * A row that is new or gone has no factor, and sorts after those that have one.
 *
 * @param {Change} row
 */
function factor({ before, after }) {
  return before && after ? Math.max(before / after, after / before) : 1;
}

/** @param {Change[]} rows @param {string} column */
function sorted(rows, column) {
  const key = SORT_KEYS.get(column);
  return [...rows].sort(
    (a, b) => Number(a.is_rest) - Number(b.is_rest) || (key ? key(b) - key(a) : a.name.localeCompare(b.name)),
  );
}

/**
 * A tree keeps its order until it is sorted or searched, and then becomes a list.
 *
 * @param {Change[]} rows
 *
 * @param {boolean} isTree
 */
function searchableTable(rows, isTree) {
  const container = el("div");
  const update = () => {
    const [query, column] = [(state("q") ?? "").toLowerCase(), state("sort") ?? (isTree ? null : "change")];
    const found = rows.filter(({ name, text }) => `${name} ${text ?? ""}`.toLowerCase().includes(query));
    const list =
      column || query ? sorted(found, column ?? "change").map((row) => ({ ...row, depth: 0 })) : found;
    /** @param {string} name */
    const heading = (name) => {
      const anchor = link(".quiet", { sort: isTree && name === column ? null : name }, name);
      anchor.dataset.key = `sort ${name}`;
      if (name === column) anchor.ariaSort = name === "name" ? "ascending" : "descending";
      return anchor;
    };
    fill(container, [list.length ? changeTable(list, heading) : el("p.note", {}, "No name has that text.")]);
  };
  /** @param {{target: HTMLInputElement}} event */
  const oninput = ({ target }) => {
    rememberState({ q: target.value });
    update();
  };
  const attributes = {
    type: "search",
    placeholder: "Search  /",
    "aria-label": "Search",
    "data-key": "search",
  };
  update();
  return [el("div.toolbar", {}, el("input", { ...attributes, value: state("q"), oninput })), container];
}

/**
 * Each row has a pale bar for before, over a full one for after.
 *
 * @param {Change[]} rows
 *
 * @param {(name: string) => Node | string} heading
 */
function changeTable(rows, heading = (name) => (name === "name" ? "" : name)) {
  const largest = rows.reduce((size, row) => Math.max(size, row.before ?? 0, row.after ?? 0), 0) || 1;
  const hasLongNames = rows.some((row) => !row.cause);
  /** @param {Change} row */
  const draw = ({ name, depth, cells, before, after, cause, text, verdict, ratio }) => {
    const trend = verdict === "faster" || verdict === "slower" ? verdict : "dim";
    const label = cause
      ? link(".quiet", { tab: "causes", cause }, swatch(cause), name)
      : el("span.place", {}, name);
    return el(
      cause && cause === state("cause") ? "tr.chosen" : "tr",
      { "data-cause": cause },
      el(
        "td.wide",
        { "--depth": Math.min(depth, 24), title: text ?? name },
        label,
        text && el("code.quoted", {}, text),
      ),
      el("td.number", {}, cells[0]),
      el("td.number", {}, cells[1]),
      el(`td.number.${trend}`, {}, cells[2]),
      el(`td.number.ratio.${trend}`, {}, ratio),
      el(
        hasLongNames ? "td.gauge.pair" : "td.gauge.pair.long",
        {},
        bar((before ?? 0) / largest, cause),
        bar((after ?? 0) / largest, cause),
      ),
    );
  };
  const numbers = [...SORT_KEYS.keys()].map((name) => el("th.number", {}, heading(name)));
  const headings = el(
    "tr",
    {},
    el("th", {}, heading("name")),
    ...numbers,
    el("th.gauge", {}, "before (pale) and after"),
  );
  const container = el("div");
  /** @param {number} count */
  const show = (count) =>
    fill(container, [
      el("table.changes", {}, el("thead", {}, headings), el("tbody", {}, ...rows.slice(0, count).map(draw))),
      count < rows.length &&
        el(
          "button.more",
          { type: "button", onclick: () => keepingFocus(container, container, () => show(2 * count)) },
          `Show more of ${rows.length}`,
        ),
    ]);
  return show(ROWS_AT_ONCE);
}
