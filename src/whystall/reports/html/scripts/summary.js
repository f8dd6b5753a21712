// The Summary tab: the verdict, the causes at a glance, and what to change.

import { bar, leaves, splitBar, titleOf } from "./bars.js";
import { card, el, table } from "./dom.js";
import { findingCard, warnings } from "./findings.js";
import { icicle, sharesOf } from "./icicle.js";
import { functionTable, lineMetric, lineTable, ranked } from "./places.js";
import { link, toSubject } from "./state.js";
import { duration, figure, percent, plural } from "./words.js";

/** @import { Report, Subject } from "./types.js" */

// These change how all the rest is to be read.
const SAID_FIRST = ["debug-build"];
const RESOURCES = new Map(Object.entries({ dram: "DRAM", l2: "L2", l1: "L1" }));

/** @param {Report} report @param {number} index */
export function summary(report, index) {
  const subject = report.subjects[index];
  const tree = icicle(subject, null);
  const first = [
    findings(report, subject),
    warnings(report.warnings.filter((w) => !SAID_FIRST.includes(w.code))),
  ];
  const second = [
    report.subjects.length > 1 && ranking(report.subjects, index),
    subject.hot_functions.length > 0 &&
      card(
        "Functions",
        lineMetric(subject),
        functionTable(subject.hot_functions, null, !!report.calls[index]),
      ),
    subject.lines.some((line) => line.line) &&
      card("Lines", lineMetric(subject), lineTable(subject, subject.lines, null)),
    gauges(subject),
    events(subject),
  ];
  const [left, right] = subject.findings.length ? [first, second] : [second, first];
  const columns = [left, right]
    .filter((cards) => cards.some(Boolean))
    .map((cards) => el("div", {}, ...cards));
  return [
    warnings(report.warnings.filter((each) => SAID_FIRST.includes(each.code))),
    subject.summary && el("p.verdict", {}, subject.summary),
    tree && card("Causes", sharesOf(subject), tree),
    el("div.columns", {}, ...columns),
  ];
}

/** @param {Subject} subject */
export function length(subject) {
  return duration(subject.seconds) || (subject.cycles ? plural(subject.cycles, "cycle") : "");
}

/** @param {Report} report @param {Subject} subject */
function findings(report, subject) {
  const cards = subject.findings.map((each) =>
    findingCard(each, report.explanations, { cause: each.cause && titleOf(subject, each.cause) }),
  );
  const more =
    subject.more_findings > 0 && el("p.note", {}, `And ${plural(subject.more_findings, "more finding")}.`);
  const note = cards.length > 1 ? "each gain is for that fix alone" : "";
  return cards.length > 0 && card("What to change", note, ...cards, more);
}

/** @param {Subject[]} subjects @param {number} chosen */
function ranking(subjects, chosen) {
  const longest = subjects.reduce((most, each) => Math.max(most, each.seconds ?? 0), 0);
  const rows = ranked([...subjects.entries()], ([index, each]) => {
    const parts = leaves(each, Object.fromEntries(each.causes.map((cause) => [cause.id, cause.share])));
    const size = longest ? (each.seconds ?? 0) / longest : (each.share ?? 0);
    return el(
      index === chosen ? "tr.chosen" : "tr",
      {},
      el(
        "td.wide",
        { title: each.name },
        each.folded ? each.name : link("", toSubject(index), each.short_name),
      ),
      el("td.number", {}, length(each)),
      el("td.number.dim", {}, each.share !== null && percent(each.share)),
      el("td.gauge", {}, splitBar(each, size, parts)),
    );
  });
  return card(subjects[0].kind === "kernel" ? "Kernels" : "Runs", "time, split by cause", rows);
}

/** @param {Subject} subject */
function gauges({ utilization, occupancy, instructions_per_cycle: rate, watts }) {
  /** @param {string} name @param {number | null} share @param {string} note */
  const row = (name, share, note) =>
    share !== null &&
    el(
      "tr",
      {},
      el("td", {}, name),
      el("td.number", {}, percent(share, 0)),
      el("td.gauge", {}, bar(share)),
      el("td.wide.dim", { title: note }, note),
    );
  const limits = [
    occupancy?.possible && `${percent(occupancy.possible, 0)} possible`,
    occupancy?.limited_by && `limited by ${occupancy.limited_by}`,
  ];
  const rows = [
    ...Object.entries(utilization).map(([name, share]) =>
      row(RESOURCES.get(name) ?? name, share, "of its peak"),
    ),
    occupancy && row("occupancy", occupancy.achieved, limits.filter(Boolean).join(", ")),
  ].filter(Boolean);
  const notes = [
    rate !== null && el("p", {}, `${rate.toFixed(2)} instructions a cycle.`),
    watts !== null && el("p", {}, `Mean power: ${watts.toFixed(1)} W.`),
  ].filter(Boolean);
  return rows.length + notes.length > 0 && card("Utilization", "", table(null, rows), ...notes);
}

/** @param {Subject} subject */
function events(subject) {
  const rows = ranked(subject.events, ({ name, count, unit, running }) =>
    el(
      "tr",
      {},
      el("td.wide.code", { title: name }, name),
      el(
        "td.number",
        {},
        count === null
          ? "not counted"
          : Number.isInteger(count)
            ? count.toLocaleString("en-US")
            : figure(count),
      ),
      el(
        "td.dim",
        {},
        unit !== "events" && unit,
        running !== null && running < 1 && ` counted for ${percent(running, 0)}`,
      ),
    ),
  );
  return subject.events.length > 0 && card("Events", "", rows);
}
