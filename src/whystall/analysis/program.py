"""The report of a program: where its time goes, how evenly, and why if it has the events."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from whystall import profile as model
from whystall.analysis.cpu.choice import CpuChoice
from whystall.analysis.cpu.parts import Run
from whystall.analysis.cpu.report import add_top_down
from whystall.analysis.imbalance import find_imbalance
from whystall.analysis.lines import LineIndex
from whystall.analysis.results import Call, Counts, Finding, Line, Place, Subject
from whystall.analysis.scan import Scanner, Workers
from whystall.analysis.source_text import SourceText
from whystall.analysis.time_units import seconds_in
from whystall.analysis.views.flat import flat
from whystall.analysis.views.metrics import main_metric
from whystall.analysis.views.view import Request, build_view
from whystall.hardware.event_names import event_key
from whystall.profile import Caveat
from whystall.symbols.names import short_name

_NAMES_TIME = re.compile("time|cyc|clock|slots", re.IGNORECASE)
# Tracks that are shorter differ by a few samples, or by chance.
_LEAST_SECONDS_TO_JUDGE = 0.01
_UNUSED_OPTIONS = "The input has no CPU events, so `--cpu` and `--metrics-file` are not used."
# Linux runs this thread on a CPU that has nothing to do.
_IDLE_COMMAND = "swapper"
_LEAST_IDLE_TO_SAY = 0.01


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
        result = _with_places(result, scanner, metric, source, subject.has_peers)
    if subject.events:
        result, caveats = add_top_down(result, run, source, cpu)
    elif any(cpu):
        caveats.append(Caveat("not-counted", _UNUSED_OPTIONS))
    if not result.causes and not run.is_unused_core:
        remedy = subject.remedies.get("causes", "")
        caveats.insert(0, Caveat("no-causes", f"The input has no stall causes. {remedy}".strip()))
    if result.lines and not any(line.line for line in result.lines):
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
    result: Subject, scanner: Scanner, metric: str, source: SourceText, has_peers: bool
) -> Subject:
    hot, total = _hot_functions(scanner, metric), _total(scanner, metric) or 1
    path = build_view(scanner, Request(view="top-down", metric=metric, hot=True)).rows
    longest = _longest_track(scanner, metric, has_peers)
    is_time = _NAMES_TIME.search(metric) if longest is None else longest >= _LEAST_SECONDS_TO_JUDGE
    imbalance = find_imbalance(scanner, metric, longest, result.seconds) if is_time and has_peers else []
    return replace(
        result,
        seconds=longest if result.seconds is None else result.seconds,
        summary=" ".join(_verdict(imbalance, scanner, hot, metric)),
        line_metric=metric,
        lines=list(_lines(scanner, metric, source)),
        hot_functions=hot,
        hot_path=[Call(row.name, row.call_file, row.call_line, (row.inclusive or 0) / total) for row in path],
        findings=[replace(f, text=source.line(f.file, f.line)) for f in imbalance],
    )


def _hot_functions(scanner: Scanner, metric: str) -> list[Place]:
    view = build_view(scanner, Request(metric=metric))
    return [Place(r.file, r.line, r.name, r.exclusive / (view.total or 1)) for r in view.rows if r.exclusive]


def _verdict(
    imbalance: Sequence[Finding], scanner: Scanner, hot: Sequence[Place], metric: str
) -> Iterator[str]:
    if imbalance:
        yield f"{imbalance[0].title}: balance would save about {imbalance[0].gain.expected:.0%}."
    whole, labels = metric, scanner.profile.tracks.labels
    is_busy = np.array([labels[track].get("command") != _IDLE_COMMAND for track in scanner.tracks.tolist()])
    if hot and is_busy.any() and not is_busy.all():
        busy = Scanner(scanner.profile, scanner.tracks[is_busy])
        if (idle := 1 - _total(busy, metric) / _total(scanner, metric)) >= _LEAST_IDLE_TO_SAY:
            yield f"{idle:.0%} of {metric} is on idle CPUs."
            hot, whole = _hot_functions(busy, metric), "the rest"
    if hot:
        yield f"{hot[0].share:.0%} of {whole} is in {short_name(hot[0].function or '')} itself."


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


def _longest_track(scanner: Scanner, metric: str, has_peers: bool) -> float | None:
    """The nearest that a profile comes to the length of the run."""
    profile = scanner.profile
    scale = seconds_in(profile.metrics[metric].unit)
    if scale is None:
        return None
    if not has_peers:
        return _total(scanner, metric) * scale
    if profile.summary and profile.summary.sources != 1:
        spread = profile.summary.spreads.get(metric)
        return float(spread.max[model.ROOT] * scale) if spread and spread.max[model.ROOT] > 0 else None
    return float(scanner.by_track(metric, [np.ones(len(profile.contexts))]).max() * scale)
