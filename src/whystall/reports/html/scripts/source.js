// The Source tab: a file's lines with their bars, counts, waits and findings.

import { bar, legend, splitBar, swatch, titleOf } from "./bars.js";
import { card, el, prose, table, whenShown } from "./dom.js";
import { findingCard } from "./findings.js";
import { keyOf, lineMetric } from "./places.js";
import { countCells, countColumns, lineNotes } from "./source_notes.js";
import { go, link, state } from "./state.js";
import { fileName, inFunction, percent, plural } from "./words.js";

/** @import { Cause, Line, Report, SourceFile, Subject } from "./types.js" */

const CONTEXT_LINES = 3;
const BLAME = "The share is where warps wait. Blamed counts each wait at the line that it waits for.";
const WHY_NO_TEXT = new Map([
  ["missing", "This file was not found. Say where it is with `--source-dir DIR`."],
  [
    "withheld",
    "This file is left out: a page takes only files under the working folder or `--source-dir DIR`.",
  ],
  ["no-source", "Source text is left out of this page by `--no-source`."],
]);

/** Largest first. @param {Subject} subject @param {Cause} [cause] */
export function filesOf(subject, cause) {
  /** @type {Map<string, number>} */
  const shares = new Map();
  for (const { file, line } of [...subject.lines, ...subject.findings]) if (file && line) shares.set(file, 0);
  for (const { file, line, share } of (cause ?? subject).lines) {
    if (file && line) shares.set(file, (shares.get(file) ?? 0) + share);
  }
  return new Map([...shares].sort((a, b) => b[1] - a[1]));
}

/** @param {Report} report @param {number} index */
export function source(report, index) {
  const subject = report.subjects[index];
  const cause = subject.causes.find((each) => each.id === state("cause") && each.lines.length);
  const [shares, files] = [filesOf(subject, cause), new Map(report.files)];
  const wanted = state("file") ?? "";
  const path = files.has(wanted) ? wanted : [...shares.keys()][0];
  if (!shares.has(path)) shares.set(path, 0);
  const file = files.get(path) ?? { state: "missing", lines: {} };
  const options = [...shares].map(([each, share]) =>
    el(
      "option",
      { value: each, selected: each === path, title: each },
      `${fileName(each)} · ${percent(share)}`,
    ),
  );
  const onchange = (/** @type {{target: HTMLSelectElement}} */ event) =>
    go({ file: event.target.value, line: null });
  const lines = subject.lines.filter((line) => line.file === path);
  const visible = lines.flatMap((line) =>
    Object.keys(line.causes).filter((id) => line.causes[id] * line.share >= 0.005),
  );
  const why = WHY_NO_TEXT.get(file.state);
  const elsewhere = (cause ?? subject).lines.reduce(
    (sum, at) => sum + (at.file && at.line ? 0 : at.share),
    0,
  );
  return [
    el(
      "div.toolbar",
      {},
      el("select", { "aria-label": "File", "data-key": "file", onchange }, ...options),
      cause
        ? link(".filter", { cause: null }, swatch(cause.id), `Only ${cause.title} ✕`)
        : legend(subject, visible, "source"),
    ),
    card(
      fileName(path),
      cause ? `part of ${cause.title}` : lineMetric(subject),
      path !== fileName(path) && el("p.note", {}, path),
      why && el("p.warning", {}, ...prose(why)),
      el("div.listing", {}, listing(report, subject, path, file, cause)),
      !cause && lines.some((line) => line.blamed_share !== null) && el("p.note", {}, BLAME),
      elsewhere >= 0.0005 &&
        el("p.note", {}, `${percent(elsewhere)} has no line, or lies on lines that are not listed.`),
    ),
  ];
}

/** @param {Report} report @param {Subject} subject @param {string} path @param {SourceFile} file @param {Cause} [cause] */
function listing(report, subject, path, file, cause) {
  const lines = new Map(
    subject.lines.filter((each) => each.file === path).map((each) => [each.line ?? 0, each]),
  );
  const findings = subject.findings.filter((each) => each.file === path);
  const parts = cause && new Map(cause.lines.map((at) => [keyOf(at), at.share]));
  /** @param {Line | undefined} line */
  const shareOf = (line) => (line && parts ? parts.get(keyOf(line)) : line?.share);
  const largest = [...lines.values()].sort((a, b) => (shareOf(b) ?? 0) - (shareOf(a) ?? 0))[0];
  const chosen = Number(state("line")) || 0;
  const columns = countColumns([...lines.values()]);
  const hasBlame = !cause && [...lines.values()].some((line) => line.blamed_share !== null);
  const headings = [
    "#share",
    "",
    ...(hasBlame ? ["#blamed"] : []),
    "#line",
    "",
    ...columns.map((c) => `#${c.heading}`),
  ];
  /** @param {string} classes @param {Node} content */
  const across = (classes, content) =>
    el(`tr${classes}`, {}, el("td", { colspan: headings.length }, content));

  /** @param {number} number */
  const rowsOf = (number) => {
    const line = lines.get(number);
    const share = shareOf(line);
    const length = (share ?? 0) / (shareOf(largest) || 1);
    const pieces = file.lines[number]?.map(([style, text]) => (style ? el(`span.${style}`, {}, text) : text));
    const row = el(
      number === chosen ? "tr.chosen" : "tr",
      { "data-line": number },
      el(
        (share ?? 0) >= 0.01 ? "td.number.share" : "td.number.share.dim",
        {},
        share !== undefined && percent(share),
      ),
      el(
        "td.gauge",
        {},
        line &&
          share &&
          (cause ? bar(length, cause.id) : splitBar(subject, length, Object.entries(line.causes))),
      ),
      hasBlame && el("td.number.dim", {}, line && percent(line.blamed_share)),
      el(
        "td.number",
        {},
        line ? link(".quiet.dim", { file: path, line: number }, String(number)) : el("span.dim", {}, number),
      ),
      el("td.text", {}, ...(pieces ?? [el("span.comment", {}, line?.function && inFunction(line.function))])),
      ...countCells(columns, line),
    );
    const notes = line ? lineNotes(subject, line, number === chosen, Boolean(cause)) : [];
    const cards = findings
      .filter((each) => each.line === number)
      .map((each) =>
        findingCard(each, report.explanations, {
          cause: each.cause && titleOf(subject, each.cause),
          isInPlace: true,
        }),
      );
    return [row, ...[...notes, ...cards].map((note) => across(".aside", note))];
  };

  /** @param {number} first @param {number} last */
  const folded = (first, last) => {
    const numbers = Object.keys(file.lines)
      .map(Number)
      .filter((number) => number >= first && number <= last);
    const onclick = () => row.replaceWith(...numbers.flatMap(rowsOf));
    const label = `⋯ ${plural(last - first + 1, "line")}`;
    const isWhole = numbers.length === last - first + 1;
    const row = across(
      ".fold",
      isWhole ? el("button", { type: "button", onclick }, label) : el("span", {}, label),
    );
    return row;
  };

  const anchors = [...lines.keys(), ...findings.map((each) => each.line ?? 0), chosen].filter(Boolean);
  const shown = new Set(anchors);
  for (const anchor of anchors) {
    for (let n = anchor - CONTEXT_LINES; n <= anchor + CONTEXT_LINES; n++) if (file.lines[n]) shown.add(n);
  }
  const rows = [...shown]
    .sort((a, b) => a - b)
    .flatMap((number, n, numbers) => {
      const first = (numbers[n - 1] ?? 0) + 1;
      return first < number && file.state === "shown"
        ? [folded(first, number - 1), ...rowsOf(number)]
        : rowsOf(number);
    });
  const [reached, last] = [Math.max(...shown), Number(Object.keys(file.lines).at(-1))];
  if (reached < last) rows.push(folded(reached + 1, last));
  const whole = table(headings, rows);
  whole.dataset.arrows = "";
  whenShown(() => {
    const row = whole.querySelector(`[data-line="${chosen || largest?.line}"]`);
    const top = row?.getBoundingClientRect().top ?? 0;
    if (top < 140 || top > innerHeight - 160) row?.scrollIntoView({ block: "center" });
  });
  return whole;
}
