// The Source tab: a file's lines with their bars, counts, waits and findings.

import { bar, causeTitle, legend, splitBar, swatch } from "./bars.js";
import { findingCard, placeKey, placeLink } from "./cards.js";
import { card, el, keepingFocus, prose, table, whenShown } from "./dom.js";
import { link, navigate, state } from "./state.js";
import { amount, fileName, grouped, inFunction, percent, plural } from "./words.js";

/** @import { Cause, Line, Report, SourceFile, Subject } from "./types.js" */

const CONTEXT_LINES = 3;
// A smaller share would be written as 0.0%.
const MIN_VISIBLE_SHARE = 0.0005;
const MIN_SHARE_IN_LEGEND = 0.005;
const MIN_SHARE_NOT_DIMMED = 0.01;
const BLAME_NOTE = "The share is where warps wait. Blamed counts each wait at the line that it waits for.";
const WHY_NO_TEXT = new Map([
  ["missing", "This file was not found. Say where it is with `--source-dir DIR`."],
  [
    "withheld",
    "This file is left out: a page takes only files under the working folder or `--source-dir DIR`.",
  ],
  ["no-source", "Source text is left out of this page by `--no-source`."],
]);
/** @typedef {{heading: string, count: string, ideal?: string}} CountColumn */
/** @type {CountColumn[]} */
const COUNT_COLUMNS = [
  { heading: "instr.", count: "warp_instructions" },
  { heading: "sectors / ideal", count: "global_sectors", ideal: "global_sectors_ideal" },
  { heading: "wavefronts / ideal", count: "shared_wavefronts", ideal: "shared_wavefronts_ideal" },
];
const MIN_EXCESS_MARKED = 1.25;
// A wait is worth a row if it has this share of the kernel, and this part of its line.
const MIN_WAIT_SHARE = 0.02;
const MIN_WAIT_PART_OF_LINE = 0.25;

/** @param {Subject} subject */
function filteringCause(subject) {
  return subject.causes.find((each) => each.id === state("cause") && each.lines.length);
}

/** @param {Subject} subject */
export function causeFilter(subject) {
  const cause = filteringCause(subject);
  return cause && link(".filter", { cause: null }, swatch(cause.id), `Only ${cause.title} ✕`);
}

/** @param {Report} report @param {number} index */
export function sourceTab(report, index) {
  const subject = report.subjects[index];
  const cause = filteringCause(subject);
  const [shares, files] = [fileShares(subject, cause), new Map(report.files)];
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
    navigate({ file: event.target.value, line: null });
  const lines = subject.lines.filter((line) => line.file === path);
  const visible = lines.flatMap((line) =>
    Object.keys(line.causes).filter((id) => line.causes[id] * line.share >= MIN_SHARE_IN_LEGEND),
  );
  const whyNoText = WHY_NO_TEXT.get(file.state);
  const unlistedShare = (cause ?? subject).lines.reduce(
    (sum, at) => sum + (at.file && at.line ? 0 : at.share),
    0,
  );
  return [
    el(
      "div.toolbar",
      {},
      el("select", { "aria-label": "File", "data-key": "file", onchange }, ...options),
      !cause && legend(subject, visible, "source"),
    ),
    card(
      fileName(path),
      cause ? `part of ${cause.title}` : report.sentences[index].line_shares,
      path !== fileName(path) && el("p.note", {}, path),
      whyNoText && el("p.warning", {}, ...prose(whyNoText)),
      el("div.listing", {}, new Listing(report, subject, path, file, cause).draw()),
      !cause && lines.some((line) => line.blamed_share !== null) && el("p.note", {}, BLAME_NOTE),
      unlistedShare >= MIN_VISIBLE_SHARE &&
        el("p.note", {}, `${percent(unlistedShare)} has no line, or lies on lines that are not listed.`),
    ),
  ];
}

/**
 * Gives each file's share of the subject or of one cause, largest first.
 *
 * @param {Subject} subject
 *
 * @param {Cause} [cause]
 */
export function fileShares(subject, cause) {
  /** @type {Map<string, number>} */
  const shares = new Map();
  for (const { file, line } of [...subject.lines, ...subject.findings]) if (file && line) shares.set(file, 0);
  for (const { file, line, share } of (cause ?? subject).lines) {
    if (file && line) shares.set(file, (shares.get(file) ?? 0) + share);
  }
  return new Map([...shares].sort((a, b) => b[1] - a[1]));
}

/** The table of one file's lines. With a cause, its shares are parts of that cause. */
class Listing {
  /**
   * @param {Report} report
   *
   * @param {Subject} subject
   *
   * @param {string} path
   *
   * @param {SourceFile} file
   *
   * @param {Cause} [cause]
   */
  constructor(report, subject, path, file, cause) {
    const lines = subject.lines.filter((line) => line.file === path);
    this.explanations = report.explanations;
    this.subject = subject;
    this.path = path;
    this.file = file;
    this.cause = cause;
    this.lines = new Map(lines.map((line) => [line.line ?? 0, line]));
    this.findings = subject.findings.filter((finding) => finding.file === path);
    this.causeShares = cause && new Map(cause.lines.map((at) => [placeKey(at), at.share]));
    this.hottest = [...this.lines.values()].sort((a, b) => (this.share(b) ?? 0) - (this.share(a) ?? 0))[0];
    this.chosen = Number(state("line")) || 0;
    this.columns = COUNT_COLUMNS.filter(({ count }) => lines.some((line) => line.counts[count]));
    this.hasBlame = !cause && lines.some((line) => line.blamed_share !== null);
    const countHeadings = this.columns.map(({ heading }) => `#${heading}`);
    this.headings = ["#share", "", ...(this.hasBlame ? ["#blamed"] : []), "#line", "", ...countHeadings];
  }

  draw() {
    /** @type {HTMLElement[]} */
    const rows = [];
    let next = 1;
    for (const number of this.shownNumbers()) {
      if (next < number && this.file.state === "shown") rows.push(this.foldedRow(next, number - 1));
      rows.push(...this.rows(number));
      next = number + 1;
    }
    const last = Number(Object.keys(this.file.lines).at(-1));
    if (next <= last) rows.push(this.foldedRow(next, last));
    const listing = table(this.headings, rows);
    listing.dataset.arrows = "";
    whenShown(() => {
      const row = listing.querySelector(`[data-line="${this.chosen || this.hottest?.line}"]`);
      const top = row?.getBoundingClientRect().top ?? 0;
      if (top < 140 || top > innerHeight - 160) row?.scrollIntoView({ block: "center" });
    });
    return listing;
  }

  /** Lists the lines that have a cost or a finding or are chosen, with a few lines around each. */
  shownNumbers() {
    const findingLines = this.findings.map((finding) => finding.line ?? 0);
    const anchors = [...this.lines.keys(), ...findingLines, this.chosen].filter(Boolean);
    const shown = new Set(anchors);
    for (const anchor of anchors) {
      for (let number = anchor - CONTEXT_LINES; number <= anchor + CONTEXT_LINES; number++) {
        if (this.file.lines[number]) shown.add(number);
      }
    }
    return [...shown].sort((a, b) => a - b);
  }

  /** @param {Line | undefined} line */
  share(line) {
    return line && this.causeShares ? this.causeShares.get(placeKey(line)) : line?.share;
  }

  /**
   * Gives a line's row, and under it its notes and findings.
   *
   * @param {number} number
   */
  rows(number) {
    const { subject } = this;
    const line = this.lines.get(number);
    const notes = line ? lineNotes(subject, line, number === this.chosen, Boolean(this.cause)) : [];
    const cards = this.findings
      .filter((finding) => finding.line === number)
      .map((finding) => {
        const cause = finding.cause && causeTitle(subject, finding.cause);
        return findingCard(finding, this.explanations, { cause, isInPlace: true });
      });
    return [this.lineRow(number, line), ...[...notes, ...cards].map((note) => this.wideRow(".aside", note))];
  }

  /** @param {number} number @param {Line | undefined} line */
  lineRow(number, line) {
    const share = this.share(line);
    const shareCell = (share ?? 0) >= MIN_SHARE_NOT_DIMMED ? "td.number.share" : "td.number.share.dim";
    // The chosen line takes the keyboard's focus, so it is a link even if it has no cost.
    const label =
      line || number === this.chosen
        ? link(".quiet.dim", { file: this.path, line: number }, String(number))
        : el("span.dim", {}, number);
    const code = this.file.lines[number]?.map(([style, text]) =>
      style ? el(`span.${style}`, {}, text) : text,
    );
    return el(
      number === this.chosen ? "tr.chosen" : "tr",
      { "data-line": number },
      el(shareCell, {}, share !== undefined && percent(share)),
      el("td.gauge", {}, line && share && this.lineBar(line, share)),
      this.hasBlame && el("td.number.dim", {}, line && percent(line.blamed_share)),
      el("td.number", {}, label),
      el("td.text", {}, ...(code ?? [el("span.comment", {}, line?.function && inFunction(line.function))])),
      ...countCells(this.columns, line),
    );
  }

  /**
   * The file's hottest line has the full width.
   *
   * @param {Line} line
   *
   * @param {number} share
   */
  lineBar(line, share) {
    const length = share / (this.share(this.hottest) || 1);
    return this.cause
      ? bar(length, this.cause.id)
      : splitBar(this.subject, length, Object.entries(line.causes));
  }

  /**
   * The row opens on a click, if the page carries all of these lines.
   *
   * @param {number} first
   *
   * @param {number} last
   */
  foldedRow(first, last) {
    const count = last - first + 1;
    const carried = Object.keys(this.file.lines)
      .map(Number)
      .filter((number) => number >= first && number <= last);
    const onclick = () => {
      const rows = carried.flatMap((number) => this.rows(number));
      keepingFocus(row, rows[0], () => row.replaceWith(...rows));
    };
    const label = `⋯ ${plural(count, "line")}`;
    const row = this.wideRow(
      ".fold",
      carried.length === count
        ? el("button", { type: "button", "data-opens": first, onclick }, label)
        : el("span", {}, label),
    );
    return row;
  }

  /** @param {string} classes @param {Node} content */
  wideRow(classes, content) {
    return el(`tr${classes}`, {}, el("td", { colspan: this.headings.length }, content));
  }
}

/** @param {CountColumn[]} columns @param {Line | undefined} line */
function countCells(columns, line) {
  return columns.map(({ count, ideal }) => {
    const [value, idealValue] = [line?.counts[count], ideal ? line?.counts[ideal] : null];
    const style = value && idealValue && value >= MIN_EXCESS_MARKED * idealValue ? "excess" : "dim";
    const text = value
      ? amount(value) + (ideal ? ` / ${typeof idealValue === "number" ? amount(idealValue) : "?"}` : "")
      : "";
    return el(`td.number.${style}`, { "data-count": count }, text);
  });
}

/**
 * The chosen line tells everything, and any other only its large waits. With `isOneCause` the line's own
 * share is a part of one cause, so each wait says that its share is of the whole kernel.
 *
 * @param {Subject} subject
 *
 * @param {Line} line
 *
 * @param {boolean} isChosen
 *
 * @param {boolean} isOneCause
 */
function lineNotes(subject, line, isChosen, isOneCause) {
  const whole = isOneCause ? " of the whole kernel" : "";
  const minShare = isChosen
    ? MIN_VISIBLE_SHARE
    : Math.max(MIN_WAIT_SHARE, MIN_WAIT_PART_OF_LINE * line.share);
  const notes = line.waits_for
    .filter((wait) => wait.share >= minShare && !wait.folded)
    .map((wait) =>
      el(
        "div.wait",
        {},
        `↳ ${percent(wait.share)}${whole} waits for the ${wait.operation} ${wait.line ? "at " : ""}`,
        placeLink(wait),
      ),
    );
  const causes = Object.entries(line.causes)
    .filter(([, part]) => part >= MIN_SHARE_IN_LEGEND)
    .map(([id, part]) => el("li", {}, swatch(id), `${causeTitle(subject, id)} ${percent(part, 0)}`));
  const counts = Object.entries(line.counts).map(
    ([name, count]) => count && el("li.dim", {}, `${name.replaceAll("_", " ")} ${grouped(count)}`),
  );
  const details = [...causes, ...counts].filter(Boolean);
  return isChosen && details.length ? [el("ul.chips", {}, ...details), ...notes] : notes;
}
