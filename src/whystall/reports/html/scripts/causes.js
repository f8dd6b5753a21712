// The Causes tab: the tree, and for the chosen cause its meaning, places and fixes.

import { bar, leaves, legend, splitBar, swatch } from "./bars.js";
import { card, el, table } from "./dom.js";
import { findingCard, meaning, more } from "./findings.js";
import { icicle, sharesOf } from "./icicle.js";
import { functionTable, lineTable, ranked } from "./places.js";
import { link, state } from "./state.js";
import { duration, percent } from "./words.js";

/** @import { Cause, Report, Subject } from "./types.js" */

/** @param {Report} report @param {number} index */
export function causes(report, index) {
  const subject = report.subjects[index];
  const nodes = subject.causes.filter((cause) => cause.detail === null);
  const wanted = [state("cause"), ...[...subject.bottleneck].reverse()];
  const chosen = wanted.map((id) => nodes.find((cause) => cause.id === id)).find(Boolean) ?? nodes[0];
  const picture = icicle(subject, chosen.id);
  return [
    picture && card("Causes", sharesOf(subject), picture),
    el(
      "div.columns.narrow-first",
      {},
      el("div", {}, tree(nodes, chosen), tracks(subject)),
      el("div", {}, ...about(report, index, chosen)),
    ),
  ];
}

/** @param {Cause[]} nodes parents first @param {Cause} chosen */
function tree(nodes, chosen) {
  /** @type {Map<string | null, number>} */
  const depths = new Map([[null, -1]]);
  const rows = nodes.map((cause) => {
    const depth = (depths.get(cause.parent) ?? 0) + 1;
    depths.set(cause.id, depth);
    const isRelative = cause.share === null && cause.of_parent !== null;
    const hasKnownParts = nodes.some((each) => each.parent === cause.id && each.of_parent !== null);
    if (cause.parent && !cause.share && !cause.of_parent && !hasKnownParts && cause !== chosen) return null;
    const name = link(".quiet", { cause: cause.id }, swatch(cause.id), cause.title);
    return el(
      cause === chosen ? "tr.chosen" : "tr",
      { "data-cause": cause.id },
      el(
        depth ? "td.wide" : "td.wide.top",
        { "--depth": depth, title: cause.id },
        name,
        cause.indicator &&
          el("small", {}, cause.over_threshold ? " indicator, over its threshold" : " indicator"),
      ),
      el("td.number", {}, isRelative ? `${percent(cause.of_parent)} of parent` : percent(cause.share)),
      el("td.number.dim", {}, duration(cause.seconds)),
      el("td.gauge.short", {}, !cause.indicator && !isRelative && bar(cause.share, cause.id)),
    );
  });
  const listing = table(null, rows);
  listing.dataset.arrows = "";
  return card("Tree", "", listing);
}

/** @param {Report} report @param {number} index @param {Cause} cause */
function about(report, index, cause) {
  const subject = report.subjects[index];
  const explanation = report.explanations[cause.id];
  const children = subject.causes.filter((each) => each.parent === cause.id);
  const indicators = children
    .filter((each) => each.detail !== null)
    .map((each) =>
      el("li", {}, each.detail, each.basis !== cause.basis && el("small", {}, ` ${each.basis}`)),
    );
  const found = subject.findings.filter((each) => [cause, ...children].some(({ id }) => id === each.cause));
  const facts = [
    cause.share !== null && percent(cause.share),
    duration(cause.seconds),
    cause.basis,
    cause.id,
  ];
  const heading = card(
    cause.title,
    facts.filter(Boolean).join(" · "),
    explanation && meaning(explanation),
    indicators.length > 0 && el("ul.chips", {}, ...indicators),
    explanation &&
      el("details", {}, el("summary", {}, "How to confirm it, and an example"), ...more(explanation)),
  );
  heading.firstElementChild?.prepend(swatch(cause.id));
  return [
    heading,
    cause.lines.some((at) => at.line) &&
      card("Lines", "part of this cause", lineTable(subject, cause.lines, cause.id)),
    cause.functions.length > 0 &&
      card(
        "Functions",
        "part of this cause",
        functionTable(cause.functions, cause.id, !!report.calls[index]),
      ),
    found.length > 0 &&
      card("What to change", "", ...found.map((each) => findingCard(each, report.explanations, {}))),
  ];
}

/** @param {Subject} subject */
function tracks(subject) {
  const rows = ranked(subject.tracks, (track) =>
    el(
      "tr",
      {},
      el("td.where", { title: track.name }, track.name),
      el("td.number.dim", {}, duration(track.seconds) || percent(track.weight)),
      el("td.wide", {}, splitBar(subject, 1, leaves(subject, track.shares))),
    ),
  );
  const visible = subject.tracks
    .flatMap((track) => leaves(subject, track.shares))
    .filter(([, part]) => part >= 0.02);
  const key = legend(
    subject,
    visible.map(([id]) => id),
  );
  return subject.tracks.length > 1 && card(subject.kind === "kernel" ? "Launches" : "Tracks", "", rows, key);
}
