// The Time tab: causes, or the duty cycle, in each interval.

import { leaves, legend, splitBar, titleOf } from "./bars.js";
import { colour } from "./colours.js";
import { card, el, shape } from "./dom.js";
import { sharesOf } from "./icicle.js";
import { ranked } from "./places.js";
import { duration, percent } from "./words.js";

/** @import { Breakdown, Subject } from "./types.js" */

const [WIDTH, HEIGHT, LEFT, TOP] = [1000, 280, 56, 10];

/** @param {Subject} subject */
export function time(subject) {
  const ids = subject.timeline.flatMap((each) => leaves(subject, each.shares).map(([id]) => id));
  const hasDuty = subject.timeline.some((each) => each.duty_cycle);
  const duty = "The gated duty cycle is the share of useful lanes. The ungated one adds the idle lanes.";
  const phases = ranked(subject.phases, (phase) =>
    el(
      "tr",
      {},
      el("td.number", {}, span(phase)),
      el("td.wide", {}, splitBar(subject, 1, leaves(subject, phase.shares))),
    ),
  );
  return [
    card(
      "Over time",
      sharesOf(subject),
      chart(subject),
      legend(subject, ids),
      hasDuty && el("p.note", {}, duty),
    ),
    subject.phases.length > 1 && card("Phases", "", phases),
  ];
}

/** @param {Breakdown} interval */
function span({ start, end }) {
  return `${start ? duration(start) : 0} to ${duration(end)}`;
}

/** @param {Subject} subject */
function chart(subject) {
  const first = subject.timeline.reduce((least, each) => Math.min(least, each.start ?? 0), Infinity);
  const last = subject.timeline.reduce((most, each) => Math.max(most, each.end ?? 0), 0);
  const xOf = (/** @type {number | null} */ at) => LEFT + (WIDTH * ((at ?? 0) - first)) / (last - first || 1);
  const yOf = (/** @type {number} */ share) => TOP + HEIGHT * (1 - Math.min(share, 1));
  const columns = subject.timeline.map((interval) => {
    const parts = leaves(subject, interval.shares);
    const [x, width] = [xOf(interval.start), Math.max(xOf(interval.end) - xOf(interval.start), 0)];
    let below = 0;
    const boxes = parts.map(([id, share]) => {
      const bottom = yOf(below);
      below += share;
      return shape("rect", { x, width, y: yOf(below), height: bottom - yOf(below), fill: colour(id) });
    });
    const said = [span(interval), ...parts.map(([id, share]) => `${titleOf(subject, id)} ${percent(share)}`)];
    return shape("g", { class: "interval" }, shape("title", {}, said.join("\n")), ...boxes);
  });
  const axes = [0, 0.25, 0.5, 0.75, 1].flatMap((part) => {
    const at = first + part * (last - first);
    const anchor = part === 1 ? "end" : "middle";
    return [
      shape("text", { x: LEFT - 8, y: yOf(part) + 4, "text-anchor": "end" }, percent(part, 0)),
      shape("text", { x: xOf(at), y: TOP + HEIGHT + 20, "text-anchor": anchor }, at ? duration(at) : "0"),
    ];
  });
  const viewBox = `0 0 ${LEFT + WIDTH} ${TOP + HEIGHT + 28}`;
  return shape(
    "svg",
    { class: "chart", viewBox, role: "img", "aria-label": "Causes over time" },
    ...columns,
    ...axes,
  );
}
