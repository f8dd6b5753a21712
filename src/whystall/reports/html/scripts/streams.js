// The Timeline tab: a GPU's streams, its host and its gaps over time, and the card of its longest kernels.

import { bar, causeTitle, colour, legend, textColour } from "./bars.js";
import { findingCard, rankedTable } from "./cards.js";
import { card, el, fill, whenShown } from "./dom.js";
import { link, navigate, rememberState, state } from "./state.js";
import { duration, percent, place, plural } from "./words.js";

/** @import { Report, StreamRow, Streams, Subject } from "./types.js" */
/** @typedef {{from: number, to: number}} Window Nanoseconds since the GPU's first activity. */

const ROW = 30;
const BOX = 24;
const AXIS = 22;
const MIN_WINDOW = 100;
const MIN_LABELLED_WIDTH = 40;
const HELP = "Drag to zoom in. Ctrl and the wheel, or + and −, zoom. ← and → move.";

/** @param {Report} report @param {Subject} subject @param {Streams} streams */
export function streamsTab(report, subject, streams) {
  const canvas = document.createElement("canvas");
  const readout = el("p.note.readout", { "aria-live": "polite" }, HELP);
  const view = new View(canvas, readout, subject, streams);
  const titles = el("div.titles", {}, ...streams.rows.map((row) => el("div", {}, row.title)));
  const steps = subject.timeline.filter((step) => !step.folded).slice(0, 24);
  const toolbar = el(
    "div.toolbar",
    {},
    link("", { from: null, to: null }, "Whole run"),
    ...steps.map((step) => link("", { from: step.start, to: step.end }, step.name)),
  );
  const causes = streams.rows.flatMap((row) => [...new Set(row.cause)].map((cause) => streams.causes[cause]));
  const findings = subject.findings.map((each) => findingCard(each, report.explanations, {}));
  whenShown(() => new ResizeObserver(() => view.draw()).observe(canvas));
  return [
    card(
      "Timeline",
      streams.is_merged ? "short neighbours are merged; --limit 0 keeps them all" : "",
      toolbar,
      el("div.streams", { "--rows": streams.rows.length }, titles, canvas),
      readout,
      legend(subject, causes),
    ),
    findings.length > 0 && card("What to change", "", ...findings),
  ];
}

/** @param {Subject} subject */
export function kernelsCard({ kernels, causes, record_command: command }) {
  const rows = rankedTable(kernels, (kernel) => {
    const { summary, finding } = kernel;
    const advice =
      finding && ` ${finding.title}${finding.line ? `, ${place(finding)}` : ""}: ${finding.gain.text}.`;
    return el(
      "tr",
      {},
      el("td.number", {}, percent(kernel.share)),
      el("td.gauge.short", {}, bar(kernel.share, "compute")),
      el(
        "td.wide",
        { title: kernel.name },
        kernel.short_name,
        summary && el("p.note.wraps", {}, summary, advice),
      ),
      el("td.number.dim", {}, plural(kernel.launches, "launch", "es")),
    );
  });
  const next = command && [el("p", {}, "To see why they stall, record them:"), el("pre", {}, command)];
  const note = causes.length ? "share of elapsed time" : "share of all GPU time";
  return kernels.length > 0 && card("Longest kernels", note, rows, ...(next || []));
}

/** Draws the rows in the window that the address names, and changes that window. */
class View {
  /** @param {HTMLCanvasElement} canvas @param {HTMLElement} readout @param {Subject} subject @param {Streams} streams */
  constructor(canvas, readout, subject, streams) {
    this.canvas = canvas;
    this.readout = readout;
    this.subject = subject;
    this.streams = streams;
    this.window = this.within(1e9 * Number(state("from") ?? 0), 1e9 * Number(state("to") ?? Infinity));
    /** @type {number | null} */
    this.dragStart = null;
    Object.assign(canvas, { tabIndex: 0, role: "img", ariaLabel: "Streams over time" });
    canvas.dataset.key = "streams";
    canvas.addEventListener("pointerdown", (event) => {
      this.dragStart = event.offsetX;
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => this.onMove(event));
    canvas.addEventListener("pointerup", (event) => this.onRelease(event));
    canvas.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    canvas.addEventListener("keydown", (event) => this.onKey(event));
  }

  /** Fits a window into the run. @param {number} from @param {number} to @returns {Window} */
  within(from, to) {
    const whole = Math.max(this.streams.length, MIN_WINDOW);
    const length = to > from ? Math.min(Math.max(to - from, MIN_WINDOW), whole) : whole;
    const start = Math.min(Math.max(from || 0, 0), whole - length);
    return { from: start, to: start + length };
  }

  /** @param {number} x */
  timeAt(x) {
    return this.window.from + ((this.window.to - this.window.from) * x) / this.canvas.clientWidth;
  }

  /** @param {number} from @param {number} to */
  show(from, to) {
    this.window = this.within(from, to);
    rememberState({ from: this.window.from / 1e9, to: this.window.to / 1e9 });
    this.draw();
  }

  /** @param {number} centre @param {number} factor */
  zoom(centre, factor) {
    this.show(centre - (centre - this.window.from) * factor, centre + (this.window.to - centre) * factor);
  }

  /** @param {WheelEvent} event */
  onWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.zoom(this.timeAt(event.offsetX), event.deltaY > 0 ? 1.25 : 0.8);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const { from, to } = this.window;
    const shift = ((to - from) / 4) * (event.key === "ArrowLeft" ? -1 : 1);
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "ArrowLeft" || event.key === "ArrowRight") this.show(from + shift, to + shift);
    else if (["+", "=", "-"].includes(event.key)) this.zoom((from + to) / 2, event.key === "-" ? 2 : 0.5);
    else return;
    event.preventDefault();
  }

  /** @param {PointerEvent} event */
  onMove(event) {
    if (this.dragStart !== null) return this.draw([this.dragStart, event.offsetX]);
    const row = this.streams.rows[Math.floor((event.offsetY - AXIS) / ROW)];
    const boxes = row ? [...this.visible(row, this.canvas.clientWidth)] : [];
    const [box] =
      boxes.filter(([, left, right]) => left - 1 < event.offsetX && event.offsetX <= right).at(-1) ?? [];
    if (box === undefined) return fill(this.readout, [HELP]);
    const cause = causeTitle(this.subject, this.streams.causes[row.cause[box]]);
    const parts = [row.title, this.streams.names[row.name[box]], cause, duration(row.amount[box] / 1e9)];
    return fill(this.readout, [parts.filter(Boolean).join(" · ")]);
  }

  /** @param {PointerEvent} event */
  onRelease(event) {
    const [left, right] = [this.dragStart ?? event.offsetX, event.offsetX].sort((a, b) => a - b);
    this.dragStart = null;
    if (right - left < 4) this.draw();
    else navigate({ from: this.timeAt(left) / 1e9, to: this.timeAt(right) / 1e9 });
  }

  /** @param {[number, number] | null} selection */
  draw(selection = null) {
    const { canvas } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    const context = canvas.getContext("2d");
    if (!context || !width) return;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
    const style = getComputedStyle(canvas);
    this.drawAxis(context, width, style.getPropertyValue("--dim"));
    for (const [n, row] of this.streams.rows.entries()) {
      const top = AXIS + n * ROW;
      context.fillStyle = style.getPropertyValue("--inset");
      context.fillRect(0, top, width, BOX);
      this.drawColumns(context, row, width, top);
      this.drawLabels(context, row, width, top, style.getPropertyValue("--card"));
    }
    if (!selection) return;
    Object.assign(context, { globalAlpha: 0.25, fillStyle: style.getPropertyValue("--accent") });
    context.fillRect(selection[0], 0, selection[1] - selection[0], height);
  }

  /** The first mark is the window's start, and the others count from it.
   * @param {CanvasRenderingContext2D} context @param {number} width @param {string} ink */
  drawAxis(context, width, ink) {
    const { from, to } = this.window;
    context.fillStyle = ink;
    for (const part of [0, 0.25, 0.5, 0.75, 1]) {
      context.textAlign = part === 0 ? "left" : part === 1 ? "right" : "center";
      const text = part ? `${from ? "+" : ""}${duration((part * (to - from)) / 1e9)}` : duration(from / 1e9);
      context.fillText(text, part * width, AXIS / 2);
    }
    context.textAlign = "left";
  }

  /** Each column of pixels stacks its causes, so boxes that are too thin to see still show their share.
   * @param {CanvasRenderingContext2D} context @param {StreamRow} row @param {number} width @param {number} top */
  drawColumns(context, row, width, top) {
    /** @type {Map<number, Float32Array>} */
    const byCause = new Map();
    for (const [n, left, right] of this.visible(row, width)) {
      const columns = byCause.get(row.cause[n]) ?? new Float32Array(width);
      byCause.set(row.cause[n], columns);
      for (let x = Math.floor(left); x < right; x++) {
        columns[x] += ((Math.min(right, x + 1) - Math.max(left, x)) * row.amount[n]) / row.length[n];
      }
    }
    const filled = new Float32Array(width);
    for (const [cause, columns] of [...byCause].sort(([a], [b]) => a - b)) {
      context.fillStyle = colour(this.streams.causes[cause]);
      for (const [x, part] of columns.entries()) {
        const below = filled[x];
        filled[x] = Math.min(below + part, 1);
        if (part) context.fillRect(x, top + BOX * (1 - filled[x]), 1, BOX * (filled[x] - below));
      }
    }
  }

  /** @param {CanvasRenderingContext2D} context @param {StreamRow} row @param {number} width @param {number} top @param {string} rule */
  drawLabels(context, row, width, top, rule) {
    for (const [n, left, right] of this.visible(row, width)) {
      if (right - left < 6 || row.amount[n] !== row.length[n]) continue;
      context.fillStyle = rule;
      context.fillRect(Math.floor(left), top, 1, BOX);
      if (right - left < MIN_LABELLED_WIDTH) continue;
      const cause = this.streams.causes[row.cause[n]];
      context.save();
      context.beginPath();
      context.rect(left, top, right - left - 4, BOX);
      context.clip();
      context.fillStyle = textColour(cause);
      context.fillText(
        this.streams.names[row.name[n]] ?? causeTitle(this.subject, cause),
        left + 5,
        top + BOX / 2,
      );
      context.restore();
    }
  }

  /** Yields each box in the window, with its left and right edges in pixels.
   * @param {StreamRow} row @param {number} width @returns {Generator<[number, number, number]>} */
  *visible(row, width) {
    const { from, to } = this.window;
    const scale = width / (to - from);
    for (let n = 0; n < row.start.length && row.start[n] < to; n++) {
      const [left, right] = [(row.start[n] - from) * scale, (row.start[n] + row.length[n] - from) * scale];
      if (right > 0 && right > left) yield [n, Math.max(left, 0), Math.min(right, width)];
    }
  }
}
