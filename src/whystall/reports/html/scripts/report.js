// The screen of a report: the chosen subject, and the tabs that it has data for.

import { calls } from "./calls.js";
import { causes } from "./causes.js";
import { roofline } from "./roofline.js";
import { filesOf, source } from "./source.js";
import { position } from "./state.js";
import { length, summary } from "./summary.js";
import { time } from "./time.js";
import { duration, plural } from "./words.js";

/** @import { Report, Screen, Subject } from "./types.js" */

/** @param {Report} report @returns {Screen} */
export function reportScreen(report) {
  const names = report.subjects.filter((each) => !each.folded).map((each) => each.short_name);
  const chosen = position("subject", names.length) ?? 0;
  const subject = report.subjects[chosen];
  const [called, roofs, files] = [report.calls[chosen], subject.roofline, new Set(filesOf(subject).keys())];
  const tabs = [
    { name: "Summary", draw: () => summary(report, chosen) },
    subject.causes.length > 0 && { name: "Causes", draw: () => causes(report, chosen) },
    files.size > 0 && { name: "Source", draw: () => source(report, chosen) },
    called && { name: "Calls", draw: () => calls(called, files) },
    subject.timeline.length > 0 && { name: "Time", draw: () => time(subject) },
    roofs && { name: "Roofline", draw: () => roofline(report.subjects, subject, roofs) },
  ];
  return { names, chosen, facts: facts(subject), tabs: tabs.flatMap((tab) => tab || []) };
}

/** @param {Subject} subject */
function facts(subject) {
  const { device, kind, launches, seconds, basis } = subject;
  const each = launches && launches > 1 && seconds ? ` in all, ${duration(seconds / launches)} each` : "";
  const count = kind === "kernel" && launches ? plural(launches, "launch", "es") : "";
  return [device ?? "", count, length(subject) + each, basis].filter(Boolean);
}
