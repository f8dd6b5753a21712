// The Roofline tab: the kernel under the roofs of arithmetic and of DRAM.

import { card, el, shape } from "./dom.js";
import { go, toSubject } from "./state.js";
import { percent, prefixed } from "./words.js";

/** @import { Roofline, Subject } from "./types.js" */

const [WIDTH, HEIGHT, LEFT, TOP] = [920, 360, 100, 14];

/** @param {Subject[]} subjects @param {Subject} subject @param {Roofline} own */
export function roofline(subjects, subject, own) {
  const limit = own.roof < own.peak ? "DRAM's bandwidth" : "arithmetic";
  const said =
    `${rate(own.achieved)} at ${intensity(own.intensity)} operations a byte: ` +
    `${percent(own.achieved / own.roof)} of the roof, which ${limit} sets at ${rate(own.roof)}.`;
  const note =
    "Additions and multiplications count, and a fused one as two. Tensor, half-precision and integer work does not. " +
    `Far below the roof, something else is the limit. The time and the bytes are ${subject.basis === "measured" ? "measured" : "modelled"}.`;
  const title = `${own.precision.toUpperCase()} operations against DRAM's traffic`;
  return [
    el("p.verdict", {}, said),
    card("Roofline", title, chart(subjects, subject, own), el("p.note", {}, note)),
  ];
}

/** @param {number} value */
function rate(value) {
  return `${prefixed(value, " ")}FLOP/s`;
}

/** @param {number} value */
function intensity(value) {
  return Number(value.toPrecision(3)).toLocaleString("en-US", { maximumFractionDigits: 12 });
}

/** The powers of ten around the values. @param {number[]} values */
function decades(values) {
  const [low, high] = [
    Math.floor(Math.log10(Math.min(...values))),
    Math.ceil(Math.log10(Math.max(...values))),
  ];
  const ticks = Array.from({ length: high - low + 1 }, (_, n) => 10 ** (low + n));
  return { ticks, part: (/** @type {number} */ value) => (Math.log10(value) - low) / (high - low) };
}

/** @param {Subject[]} subjects @param {Subject} subject @param {Roofline} own */
function chart(subjects, subject, own) {
  const points = subjects.flatMap(({ roofline: at, device, short_name: name }, index) =>
    at?.precision === own.precision && device === subject.device ? [{ at, name, index }] : [],
  );
  const ridge = own.peak / own.bandwidth;
  const across = decades([
    ridge / 8,
    ridge * 8,
    ...points.flatMap(({ at }) => [at.intensity / 1.5, at.intensity * 1.5]),
  ]);
  const [first, last] = [across.ticks[0], across.ticks[across.ticks.length - 1]];
  const up = decades([own.peak * 1.5, first * own.bandwidth, ...points.map(({ at }) => at.achieved / 1.5)]);
  const x = (/** @type {number} */ value) => LEFT + WIDTH * across.part(value);
  const y = (/** @type {number} */ value) => TOP + HEIGHT * (1 - up.part(value));
  const grid = [
    ...across.ticks.flatMap((tick) => [
      shape("line", { class: "grid", x1: x(tick), x2: x(tick), y1: TOP, y2: TOP + HEIGHT }),
      shape("text", { x: x(tick), y: TOP + HEIGHT + 18, "text-anchor": "middle" }, intensity(tick)),
    ]),
    ...up.ticks.flatMap((tick) => [
      shape("line", { class: "grid", x1: LEFT, x2: LEFT + WIDTH, y1: y(tick), y2: y(tick) }),
      shape("text", { x: LEFT - 8, y: y(tick) + 4, "text-anchor": "end" }, rate(tick)),
    ]),
  ];
  const dots = points.map(({ at, name, index }) =>
    shape(
      "circle",
      {
        class: at === own ? "own" : "other",
        cx: x(at.intensity),
        cy: y(at.achieved),
        r: at === own ? 7 : 5,
        onclick: () => go(toSubject(index)),
      },
      shape("title", {}, `${name}: ${rate(at.achieved)}`),
    ),
  );
  const [ownX, hasRoomRight] = [x(own.intensity), across.part(own.intensity) < 0.78];
  const slope = Math.sqrt(first * ridge);
  return shape(
    "svg",
    {
      class: "chart",
      viewBox: `0 0 ${LEFT + WIDTH + 30} ${TOP + HEIGHT + 44}`,
      role: "img",
      "aria-label": "Roofline",
    },
    ...grid,
    shape("path", {
      class: "roof",
      d: `M${LEFT} ${y(first * own.bandwidth)}L${x(ridge)} ${y(own.peak)}H${x(last)}`,
    }),
    shape(
      "text",
      { class: "strong", x: x(last) - 6, y: y(own.peak) - 8, "text-anchor": "end" },
      `${own.precision.toUpperCase()} ${rate(own.peak)}`,
    ),
    shape(
      "text",
      { class: "strong", x: x(slope), y: y(slope * own.bandwidth) - 12, "text-anchor": "end" },
      `DRAM ${prefixed(own.bandwidth, " ")}B/s`,
    ),
    shape("line", { class: "gap", x1: ownX, x2: ownX, y1: y(own.roof), y2: y(own.achieved) }),
    ...dots,
    shape(
      "text",
      {
        class: "strong",
        x: ownX + (hasRoomRight ? 12 : -12),
        y: y(own.achieved) + 16,
        "text-anchor": hasRoomRight ? "start" : "end",
      },
      subject.short_name,
    ),
    shape(
      "text",
      { x: LEFT + WIDTH / 2, y: TOP + HEIGHT + 38, "text-anchor": "middle" },
      "operations for each byte of DRAM's traffic",
    ),
  );
}
