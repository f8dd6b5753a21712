// What stands beside and under a source line: its counts, causes and waits.

import { swatch, titleOf } from "./bars.js";
import { el } from "./dom.js";
import { placeLink } from "./findings.js";
import { amount, percent } from "./words.js";

/** @import { Line, Subject } from "./types.js" */
/** @typedef {{heading: string, count: string, ideal?: string}} CountColumn */

/** @type {CountColumn[]} */
const COLUMNS = [
  { heading: "instr.", count: "warp_instructions" },
  { heading: "sectors / ideal", count: "global_sectors", ideal: "global_sectors_ideal" },
  { heading: "wavefronts / ideal", count: "shared_wavefronts", ideal: "shared_wavefronts_ideal" },
];
const EXCESS_TO_MARK = 1.25;
// A wait is worth a row if it has this much of the kernel, and this much of its line.
const NOTABLE_SHARE = 0.02;
const NOTABLE_PART = 0.25;

/** @param {Line[]} lines */
export function countColumns(lines) {
  return COLUMNS.filter(({ count }) => lines.some((line) => line.counts[count]));
}

/** @param {CountColumn[]} columns @param {Line | undefined} line */
export function countCells(columns, line) {
  return columns.map(({ count, ideal }) => {
    const [value, best] = [line?.counts[count], ideal ? line?.counts[ideal] : null];
    const style = value && best && value >= EXCESS_TO_MARK * best ? "excess" : "dim";
    const text = value
      ? amount(value) + (ideal ? ` / ${typeof best === "number" ? amount(best) : "?"}` : "")
      : "";
    return el(`td.number.${style}`, { "data-count": count }, text);
  });
}

/**
 * The chosen line tells everything, and any other only its large waits.
 * @param {Subject} subject @param {Line} line @param {boolean} isChosen
 * @param {boolean} isOneCause whether the line's own share is of one cause, which a wait's never is
 */
export function lineNotes(subject, line, isChosen, isOneCause) {
  const whole = isOneCause ? " of the whole kernel" : "";
  const least = isChosen ? 0.0005 : Math.max(NOTABLE_SHARE, NOTABLE_PART * line.share);
  const notes = line.waits_for
    .filter((wait) => wait.share >= least && !wait.folded)
    .map((wait) =>
      el(
        "div.wait",
        {},
        `↳ ${percent(wait.share)}${whole} waits for the ${wait.operation} ${wait.line ? "at " : ""}`,
        placeLink(wait),
      ),
    );
  const causes = Object.entries(line.causes)
    .filter(([, part]) => part >= 0.005)
    .map(([id, part]) => el("li", {}, swatch(id), `${titleOf(subject, id)} ${percent(part, 0)}`));
  const counts = Object.entries(line.counts).map(
    ([name, count]) =>
      count && el("li.dim", {}, `${name.replaceAll("_", " ")} ${count.toLocaleString("en-US")}`),
  );
  const details = [...causes, ...counts].filter(Boolean);
  return isChosen && details.length ? [el("ul.chips", {}, ...details), ...notes] : notes;
}
