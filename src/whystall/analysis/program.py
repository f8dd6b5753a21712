"""The report of a program: where its time goes, how evenly, and why if it has the events."""

import re
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from whystall import profile as model
from whystall.analysis.cpu.choice import CpuChoice
from whystall.analysis.cpu.parts import Run
from whystall.analysis.cpu.report import add_top_down
from whystall.analysis.imbalance import find_imbalance
from whystall.analysis.libraries import in_system
from whystall.analysis.lines import LineIndex
from whystall.analysis.program_verdict import verdict
from whystall.analysis.results import Call, Counts, Line, Place, Subject
from whystall.analysis.scan import Scanner, Workers
from whystall.analysis.source_text import SourceText
from whystall.analysis.time_units import seconds_in
from whystall.analysis.views.flat import flat
from whystall.analysis.views.metrics import main_metric
from whystall.analysis.views.view import Request, build_view
from whystall.hardware.event_names import event_key
from whystall.profile import Caveat

_NAMES_TIME = re.compile("time|cyc|clock|slots", re.IGNORECASE)
# Tracks that are shorter differ by a few samples, or by chance.
_LEAST_SECONDS_TO_JUDGE = 0.01
_UNUSED_OPTIONS = "The input has no CPU events, so `--cpu` and `--metrics-file` are not used."


def analyze_program(
    profile: model.Profile,
    subject: model.Subject,
    source: SourceText,
    cpu: CpuChoice,
    workers: Workers | None,
) -> tuple[Subject, list[Caveat]]:
    scanner, caveats = Scanner(profile, subject.tracks, workers), list[Caveat]()
    result = Subject(
        name=subject.name,
        short_name=subject.name,
        kind=subject.kind,
        device=subject.device,
        basis="measured",
        launches=1,
        seconds=subject.seconds,
        seconds_error=subject.seconds_error,
        cycles=None,
        share=1,
    )
    run = Run(scanner, subject)
    metric = _main_metric(run)
    if metric and len(profile.contexts) > 1:
        result = _with_places(result, scanner, metric, source, subject)
    if subject.events:
        result, caveats = add_top_down(result, run, source, cpu)
    elif any(cpu):
        caveats.append(Caveat("not-counted", _UNUSED_OPTIONS))
    if not result.causes and not run.is_unused_core:
        remedy = subject.remedies.get("causes", "")
        caveats.insert(0, Caveat("no-causes", f"The input has no stall causes. {remedy}".strip()))
    if (
        metric
        and result.lines
        and not (any(row.line for row in result.lines) and _has_own_lines(scanner, metric))
    ):
        remedy = subject.remedies.get("line-table", "")
        caveats.append(Caveat("no-lines", f"There are no source lines. {remedy}".strip()))
    return result, caveats


def _main_metric(run: Run) -> str | None:
    """The clock does not tell a hybrid's cores apart, so there it is the nearest of their own events."""
    if not run.subject.pmu:
        return main_metric(run.profile) if run.profile.metrics else None
    own = [event for event in run.counted if event.pmu and run.total(event.metric)]
    timing = [event for event in own if event_key(event.name) in ("cycles", "slots")]
    return next((event.metric for event in (*timing, *own)), None)


def _with_places(
    result: Subject, scanner: Scanner, metric: str, source: SourceText, subject: model.Subject
) -> Subject:
    functions = build_view(scanner, Request(metric=metric)).rows
    path = build_view(scanner, Request(view="top-down", metric=metric, hot=True)).rows
    # Tracks that only divide a cost, such as the waits of all threads, do not say how long the run was.
    total, longest = (
        _total(scanner, metric) or 1,
        _longest_track(scanner, metric) if subject.has_peers else None,
    )
    is_time = _NAMES_TIME.search(metric) if longest is None else longest >= _LEAST_SECONDS_TO_JUDGE
    uneven = find_imbalance(scanner, metric, longest, result.seconds) if is_time and subject.has_peers else []
    result = replace(
        result,
        seconds=longest if result.seconds is None else result.seconds,
        line_metric=metric,
        lines=list(_lines(scanner, metric, source)),
        hot_functions=[Place(f.file, f.line, f.name, f.exclusive / total) for f in functions if f.exclusive],
        hot_path=[Call(row.name, row.call_file, row.call_line, (row.inclusive or 0) / total) for row in path],
        findings=[replace(each, text=source.line(each.file, each.line)) for each in uneven],
    )
    return replace(result, summary=verdict(result, scanner, metric, is_sampled=subject.is_sampled))


def _has_own_lines(scanner: Scanner, metric: str) -> bool:
    """The system's libraries often have lines though the program has none."""
    contexts, has_cost = scanner.profile.contexts, scanner.costs(metric).exclusive > 0
    is_own = has_cost & ~in_system(contexts) & (contexts.module > 0)
    return not is_own.any() or bool(contexts.line[is_own].any())


def _total(scanner: Scanner, metric: str) -> float:
    return float(scanner.costs(metric).inclusive[model.ROOT])


def _lines(scanner: Scanner, metric: str, source: SourceText) -> Iterator[Line]:
    costs, contexts = scanner.costs(metric), scanner.profile.contexts
    layout, index = flat(contexts, costs, "line"), LineIndex(contexts)
    own = layout.exclusive(costs)
    if not own.sum():
        return  # Negative costs cancel the others, so no line has a share.
    for row in np.argsort(-own, kind="stable")[: np.count_nonzero(own > 0)].tolist():
        members = layout.drafts[row].buckets
        file, line, function = index.location(members[costs.exclusive[members].argmax()])
        yield Line(
            file, line, function, float(own[row] / own.sum()), None, Counts(), {}, source.line(file, line)
        )


def _longest_track(scanner: Scanner, metric: str) -> float | None:
    """The nearest that a profile comes to the length of the run."""
    profile = scanner.profile
    scale = seconds_in(profile.metrics[metric].unit)
    if scale is None:
        return None
    if profile.summary and profile.summary.sources != 1:
        spread = profile.summary.spreads.get(metric)
        return float(spread.max[model.ROOT] * scale) if spread and spread.max[model.ROOT] > 0 else None
    return float(scanner.by_track(metric, [np.ones(len(profile.contexts))]).max() * scale)
