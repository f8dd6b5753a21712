// The screen of a report, and its Summary tab: the verdict, the causes at a glance, and what to change.

import { activityTab, hasActivity } from "./activity.js";
import { bar, causeSharesNote, causeTitle, icicle, leafShares, splitBar } from "./bars.js";
import { fixesCard, functionTreesCard } from "./breakdowns.js";
import { callsTab } from "./calls.js";
import { findingCard, functionTable, lineTable, rankedTable, warningsCard } from "./cards.js";
import { causesTab, functionFilter } from "./causes.js";
import { rooflineTab, timeTab } from "./charts.js";
import { card, el, table } from "./dom.js";
import { causeFilter, fileShares, sourceTab } from "./source.js";
import { link, stateIndex, toSubject } from "./state.js";
import { kernelsCard, streamsTab } from "./streams.js";
import { figure, grouped, percent, plural, subjectName } from "./words.js";

/** @import { Report, Screen, Subject, Tuning } from "./types.js" */

// These warnings change how all the rest is to be read.
const WARNINGS_ON_TOP = ["debug-build"];
const RESOURCE_NAMES = new Map(Object.entries({ dram: "DRAM", l2: "L2", l1: "L1" }));

/** @param {Report} report @returns {Screen} */
export function reportScreen(report) {
  const names = report.subjects.filter((each) => !each.folded).map((each) => subjectName(each.short_name));
  const chosen = stateIndex("subject", names.length) ?? 0;
  const subject = report.subjects[chosen];
  const calls = report.calls[chosen];
  const streams = report.streams[chosen];
  const { roofline } = subject;
  const files = new Set(fileShares(subject).keys());
  const tabs = [
    { name: "Summary", draw: () => summaryTab(report, chosen) },
    subject.causes.length > 0 && {
      name: "Causes",
      draw: () => causesTab(report, chosen),
      filter: () => functionFilter(subject),
    },
    streams && { name: "Timeline", draw: () => streamsTab(report, subject, streams) },
    files.size > 0 && {
      name: "Source",
      draw: () => sourceTab(report, chosen),
      filter: () => causeFilter(subject),
    },
    calls && { name: "Calls", draw: () => callsTab(calls, files) },
    subject.timeline.length > 0 && { name: streams ? "Steps" : "Time", draw: () => timeTab(subject) },
    hasActivity(subject) && { name: "Activity", draw: () => activityTab(subject) },
    roofline && { name: "Roofline", draw: () => rooflineTab(report.subjects, subject, roofline) },
  ];
  return { names, chosen, facts: report.sentences[chosen].facts, tabs: tabs.flatMap((tab) => tab || []) };
}

/** @param {Report} report @param {number} index */
function summaryTab(report, index) {
  const subject = report.subjects[index];
  const [tree, sentences] = [icicle(subject, null), report.sentences[index]];
  const hasFunctionTrees = subject.functions.length > 1;
  const advice = [
    findingsCard(report, subject, sentences.together),
    fixesCard(subject),
    warningsCard(report.warnings.filter((warning) => !WARNINGS_ON_TOP.includes(warning.code))),
  ];
  const costs = [
    rankingCard(report, index),
    subject.kind === "kernel" && ruleTotalsCard(report),
    kernelsCard(subject),
    functionTreesCard(subject),
    subject.hot_functions.length > 0 &&
      !hasFunctionTrees &&
      subject.kind !== "timeline" &&
      card(
        "Functions",
        sentences.line_shares,
        functionTable(subject.hot_functions, null, !!report.calls[index]),
      ),
    subject.lines.some((line) => line.line) &&
      card("Lines", sentences.line_shares, lineTable(subject, subject.lines, null)),
    utilizationCard(subject),
    eventsCard(subject),
  ];
  const [left, right] = subject.findings.length ? [advice, costs] : [costs, advice];
  const columns = [left, right]
    .filter((cards) => cards.some(Boolean))
    .map((cards) => el("div", {}, ...cards));
  return [
    warningsCard(report.warnings.filter((warning) => WARNINGS_ON_TOP.includes(warning.code))),
    subject.summary && el("p.verdict", {}, subject.summary),
    el("p.note.context", {}, [sentences.range, sentences.launched].filter(Boolean).join(" ")),
    tree && card("Causes", causeSharesNote(subject), tree),
    el("div.columns", {}, ...columns),
    ...report.tunings.filter((tuning) => tuning.kernel === subject.name).map(tuningCard),
  ];
}

/** @param {Report} report @param {Subject} subject @param {string} together */
function findingsCard(report, subject, together) {
  const cards = subject.findings.map((each) =>
    findingCard(each, report.explanations, { cause: each.cause && causeTitle(subject, each.cause) }),
  );
  const more =
    subject.more_findings > 0 && el("p.note", {}, `And ${plural(subject.more_findings, "more finding")}.`);
  const note = cards.length > 1 ? "each gain is for that fix alone" : "";
  return (
    cards.length > 0 &&
    card("What to change", note, ...cards, more, together && el("p.together", {}, together))
  );
}

/** @param {Report} report @param {number} chosen */
function rankingCard({ subjects, sentences }, chosen) {
  const isTimeline = subjects[chosen].kind === "timeline";
  const alike = [...subjects.entries()].filter(([, each]) => (each.kind === "timeline") === isTimeline);
  const longest = alike.reduce((max, [, { seconds }]) => Math.max(max, seconds ?? 0), 0);
  const rows = rankedTable(alike, ([index, each]) => {
    const parts = leafShares(each, Object.fromEntries(each.causes.map((cause) => [cause.id, cause.share])));
    const size = longest ? (each.seconds ?? 0) / longest : (each.share ?? 0);
    return el(
      index === chosen ? "tr.chosen" : "tr",
      {},
      el(
        "td.wide",
        { title: each.name },
        each.folded ? each.name : link("", toSubject(index), subjectName(each.short_name)),
      ),
      el("td.number", {}, sentences[index].length),
      el("td.number.dim", {}, each.share !== null && percent(each.share)),
      el("td.gauge", {}, splitBar(each, size, parts)),
    );
  });
  const title = isTimeline ? "GPUs" : alike[0][1].kind === "kernel" ? "Kernels" : "Runs";
  return alike.length > 1 && card(title, "time, split by cause", rows);
}

/** @param {Report} report */
function ruleTotalsCard({ rule_totals: totals, subjects }) {
  const rows = totals.map(({ rule, title, text, kernels }) => {
    const first = subjects.findIndex((each) => each.short_name === kernels[0] && !each.folded);
    const count = plural(kernels.length, "kernel");
    return el(
      "tr",
      {},
      el("td.wide", { title: rule }, title),
      el("td.number", { title: kernels.join("\n") }, first < 0 ? count : link("", toSubject(first), count)),
      el("td.number", {}, text),
    );
  });
  return rows.length > 0 && card("Fixes across kernels", "of the time of all kernels", table(null, rows));
}

/** @param {Subject} subject */
function utilizationCard({ utilization, occupancy, duty_cycle: duty, instructions_per_cycle: ipc, watts }) {
  /** @param {string} name @param {number | null} share @param {string} note */
  const row = (name, share, note, digits = 0) =>
    share !== null &&
    el(
      "tr",
      {},
      el("td", {}, name),
      el("td.number", {}, percent(share, digits)),
      el("td.gauge", {}, bar(share)),
      el("td.wide.dim", { title: note }, note),
    );
  const limits = [
    occupancy?.possible && `${percent(occupancy.possible, 0)} possible`,
    occupancy?.limited_by && `limited by ${occupancy.limited_by}`,
  ];
  const rows = [
    ...Object.entries(utilization).map(([name, share]) =>
      row(RESOURCE_NAMES.get(name) ?? name, share, "of its peak"),
    ),
    duty && row("duty cycle", duty.gated, "of all lanes and issue slots", 1),
    occupancy && row("occupancy", occupancy.achieved, limits.filter(Boolean).join(", ")),
  ].filter(Boolean);
  const notes = [
    ipc !== null && el("p", {}, `${ipc.toFixed(2)} instructions a cycle.`),
    watts !== null && el("p", {}, `Mean power: ${watts.toFixed(1)} W.`),
  ].filter(Boolean);
  return rows.length + notes.length > 0 && card("Utilization", "", table(null, rows), ...notes);
}

/** @param {Tuning} tuning */
function tuningCard({ note, headings, rows, numeric_columns: numeric }) {
  const lines = rows.map((cells, n) =>
    el(
      n ? "tr" : "tr.chosen",
      {},
      ...cells.map((text, column) => {
        // A trial that failed ends in its reason, which takes the rest of the row.
        const colspan = column === cells.length - 1 ? headings.length - column : 1;
        return el(column < numeric && colspan === 1 ? "td.number" : "td", { colspan }, text);
      }),
    ),
  );
  const titles = headings.map((text, column) => (column < numeric ? `#${text}` : text));
  return card("The tuner's trials", note, el("div.scrolls", {}, table(titles, lines)));
}

/** @param {Subject} subject */
function eventsCard(subject) {
  const rows = rankedTable(subject.events, ({ name, count, unit, running }) =>
    el(
      "tr",
      {},
      el("td.wide.code", { title: name }, name),
      el("td.number", {}, eventCount(count)),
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

/** @param {number | null} count */
function eventCount(count) {
  if (count === null) return "not counted";
  return Number.isInteger(count) ? grouped(count) : figure(count);
}
