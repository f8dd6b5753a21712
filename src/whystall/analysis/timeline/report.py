"""Builds the report of each GPU of a timeline: its tree, steps, places, kernels and findings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from whystall import profile as model
from whystall.analysis.cause_report import breakdowns
from whystall.analysis.causes import Branch, bottleneck
from whystall.analysis.lines import Location
from whystall.analysis.results import Breakdown, Call, Cause, Counts, Line, Place, Subject
from whystall.analysis.scan import Scanner
from whystall.analysis.source_text import SourceText
from whystall.analysis.timeline.call_tree import ELAPSED, GPU_TIME, timeline_profile
from whystall.analysis.timeline.evidence import GpuEvidence, Run, amounts_by_cause
from whystall.analysis.timeline.findings import find_advice
from whystall.analysis.timeline.gpu import GpuWork
from whystall.analysis.timeline.host import MODEL, cause_numbers, leaf_causes
from whystall.analysis.timeline.kernels import list_kernels, record_command, with_reports
from whystall.analysis.timeline.problems import describe_time
from whystall.analysis.views.view import Request, build_view
from whystall.hardware.cause_model import Node, cause_model
from whystall.profile import ProfileWarning
from whystall.profile.arrays import Floats, Ints, optional, sum_by
from whystall.profile.spans import SpanKind, at

_MIN_UNEXPLAINED = 0.05
# A straggler makes the others wait for this part of their time, and causes this part of all waiting.
_MIN_STRAGGLING, _MIN_OF_ALL_WAITING = 0.03, 0.6


class Timeline(NamedTuple):
    """The evidence on one GPU."""

    profile: model.Profile
    subject: model.Subject
    gpu: GpuEvidence | None
    """An input that has only sums, and no starts, has none."""


def report_timelines(
    profile: model.Profile, chosen: Sequence[model.Subject], kernels: Sequence[Subject], source: SourceText
) -> tuple[list[Timeline], list[Subject], list[ProfileWarning]]:
    """Report on the chosen timelines. A profile of kernels has none, but its spans make them."""
    if profile.spans is not None and profile.subjects[0].kind != "timeline":
        profile = timeline_profile(profile.spans, {}) if profile.spans.gpus else profile
        chosen = profile.subjects
    chosen_ids = set(map(id, chosen))
    timelines = [each for each in _gather(profile) if id(each.subject) in chosen_ids]
    results = [_report(timeline, kernels, source) for timeline in timelines]
    warnings = (warning for pair in zip(timelines, results, strict=True) for warning in _warnings(*pair))
    return timelines, results, list(dict.fromkeys(warnings))


def _gather(profile: model.Profile) -> list[Timeline]:
    subjects = [subject for subject in profile.subjects if subject.kind == "timeline"]
    gpus = [None] * len(subjects) if profile.spans is None else Run(profile.spans).gpus
    return [Timeline(profile, subject, gpu) for subject, gpu in zip(subjects, gpus, strict=True)]


def _report(timeline: Timeline, kernel_reports: Sequence[Subject], source: SourceText) -> Subject:
    profile, subject, gpu = timeline
    scanner, metric = Scanner(profile, subject.tracks), GPU_TIME if gpu is None else ELAPSED
    total = scanner.total(metric) or 1
    kernels = with_reports(list_kernels(scanner), kernel_reports, gpu)
    functions = build_view(scanner, Request(metric=metric)).rows
    path = build_view(scanner, Request(view="top-down", metric=metric, hot=True)).rows
    result = Subject(
        name=subject.name,
        short_name=subject.name,
        kind="timeline",
        device=subject.device,
        basis="simulated" if subject.is_simulated else "measured",
        launches=1,
        seconds=subject.seconds,
        cycles=None,
        share=None,
        shares_of=cause_model(MODEL).shares_of,
        line_metric=metric,
        hot_functions=[Place(f.file, f.line, f.name, f.exclusive / total) for f in functions if f.exclusive],
        hot_path=[Call(f.name, f.call_file, f.call_line, (f.inclusive or 0) / total) for f in path],
        kernels=kernels,
        record_command=record_command(kernels, subject.remedies.get("kernels")),
    )
    return result if gpu is None else _with_tree(result, gpu, source)


def _warnings(timeline: Timeline, result: Subject) -> Iterator[ProfileWarning]:
    remedies = timeline.subject.remedies
    if timeline.gpu is None:
        message = f"The input has only sums, so idle time is not known. {remedies.get('causes', '')}"
        yield ProfileWarning("no-causes", message.strip())
        return
    shares = {cause.id: cause.share or 0 for cause in result.causes}
    if shares.get("held_back", 0) >= _MIN_UNEXPLAINED or _lacks_kernels(timeline.gpu.work):
        yield ProfileWarning(
            "lost-samples",
            "Launched work is missing or starts late, so the GPU may have been busy where it seems idle. "
            "The profiler may have dropped kernels, or another process may share the GPU.",
        )
    if shares.get("unknown_launch", 0) >= _MIN_UNEXPLAINED:
        message = f"Some idle time has no cause, because launches are missing. {remedies.get('causes', '')}"
        yield ProfileWarning("not-counted", message.strip())
    if "line-table" in remedies and not any(row.line for row in result.lines):
        yield ProfileWarning("no-lines", f"There are no Python lines. {remedies['line-table']}")


def _lacks_kernels(work: GpuWork) -> bool:
    """Look for launches that no kernel came of. A graph's capture has those too, and so has a trace's end."""
    rows, host, spans = work.host_rows, work.host, work.spans
    calls = rows[host.has("launches_kernel", rows) & (spans.end[rows] < work.launched.max())]
    # A call of the runtime may hold one of the driver.
    calls = calls[(spans.start[calls] > work.first) & (at(spans.kind, spans.parent[calls]) != SpanKind.CALL)]
    lost = int((~host.has_launched[calls]).sum())
    return lost > _MIN_UNEXPLAINED * len(calls) and not host.has("begins_capture", rows).any()


def _with_tree(result: Subject, gpu: GpuEvidence, source: SourceText) -> Subject:
    tree = _tree(gpu, np.zeros(len(gpu.slices.start), np.int64), 1)
    places = _Places(gpu)
    steps, phases = _steps_and_phases(gpu)
    basis: model.Basis = "modelled" if result.basis == "simulated" else "measured"
    causes = [
        Cause(
            id=branch.node.id,
            parent=branch.node.parent,
            title=branch.node.title,
            share=optional(branch.share),
            seconds=optional(branch.share * gpu.length / 1e9),
            basis=basis,
            lines=places.of_cause(branch.node),
            of_parent=optional(branch.of_parent),
        )
        for branch in tree
    ]
    return replace(
        result,
        summary=" ".join([*_summary(tree, steps, phases), *_straggling(gpu)]),
        causes=causes,
        bottleneck=bottleneck(tree),
        timeline=steps,
        phases=phases,
        lines=places.lines(source),
        findings=find_advice(gpu, source) if gpu.length else [],
    )


def _tree(gpu: GpuEvidence, part: Ints, parts: int) -> list[Branch]:
    """List level 1 in the model's order, each followed by its children that have time, largest first."""
    amounts = amounts_by_cause(gpu.slices, part, parts)
    totals = dict(zip(cause_numbers(), amounts.sum(axis=1).tolist(), strict=True))
    lengths = sum_by(part, gpu.slices.amount.astype(float), parts)
    shares = amounts / np.where(lengths > 0, lengths, np.nan)

    def branches(parent: str | None) -> Iterator[Branch]:
        nodes = [node for node in cause_model(MODEL).cause if node.parent == parent]
        if parent:
            nodes = sorted((node for node in nodes if totals[node.id]), key=lambda node: -totals[node.id])
        whole = gpu.length or np.nan
        for node in nodes:
            share, of_parent = (
                totals[node.id] / whole,
                totals[node.id] / (totals[parent] if parent else whole),
            )
            yield Branch(node, shares[cause_numbers()[node.id]], share, of_parent, None, is_work=False)
            yield from branches(node.id)

    return list(branches(None))


def _steps_and_phases(gpu: GpuEvidence) -> tuple[list[Breakdown], list[Breakdown]]:
    edges, phases = gpu.steps
    names = [f"step {number}" for number in range(1, len(edges))]
    steps = _parts(gpu, edges, names) if names else []
    return steps, _parts(gpu, phases, ["warm-up", "steady"]) if len(phases) else []


def _parts(gpu: GpuEvidence, edges: Ints, names: list[str]) -> list[Breakdown]:
    """Give the tree between each two edges. What lies outside them is in none."""
    part = np.searchsorted(edges, gpu.slices.start, "right")
    lengths = sum_by(part, gpu.slices.amount.astype(float), len(edges) + 1)
    rows = breakdowns(_tree(gpu, part, len(lengths)), ["", *names, ""], lengths / 1e9, lengths)
    times = ((edges - gpu.work.first) / 1e9).tolist()
    return [replace(row, start=times[n - 1], end=times[n]) for n, row in rows.items() if row.name]


def _summary(
    tree: Sequence[Branch], steps: Sequence[Breakdown], phases: Sequence[Breakdown]
) -> Iterator[str]:
    """Say first whether the kernels are the problem at all, in the steady steps if there is a warm-up."""
    shares = phases[-1].shares if phases else {branch.node.id: optional(branch.share) for branch in tree}
    parents = {branch.node.parent for branch in tree}
    leaves = [branch.node for branch in tree if branch.node.id not in parents]
    if shares["gpu_idle"] is None:
        return
    largest = max(leaves, key=lambda node: shares[node.id] or 0)
    whole = "time" if not phases else "steady steps" if steps else "time after the warm-up"
    yield f"{largest.headline} for {shares[largest.id]:.0%} of the {whole}."
    if largest.id == "compute":
        yield f"The GPU is idle for {shares['gpu_idle']:.0%}."
    else:
        yield f"Kernels compute for {shares.get('compute') or 0:.0%}."
    steady = [
        step.seconds or 0 for step in steps if not phases or (step.start or 0) >= (phases[-1].start or 0)
    ]
    if len(steady) > 1:
        yield f"The median of {len(steady):,} steps takes {describe_time(float(np.median(steady)) * 1e9)}."
    if len(phases) > 1:
        warm_up = describe_time((phases[0].seconds or 0) * 1e9)
        yield f"The tree includes a warm-up of {warm_up}, and the advice leaves that out."


def _straggling(gpu: GpuEvidence) -> Iterator[str]:
    """The others get the finding, since it is their time that a fix saves."""
    caused = gpu.run.lateness.caused
    others = gpu.run.total_length - gpu.length
    if caused[gpu.work.number] > max(_MIN_STRAGGLING * others, _MIN_OF_ALL_WAITING * caused.sum()):
        yield "The other GPUs wait for this one in collectives."


class _Places:
    """A GPU's time by cause and by place in the code."""

    def __init__(self, gpu: GpuEvidence) -> None:
        labels, place = np.unique(gpu.work.host.place(gpu.slices.span), return_inverse=True)
        numbers = defaultdict[Location, int](count().__next__)
        row_of = np.array([numbers[gpu.work.host.location(label)] for label in labels.tolist()])
        self._locations = list(numbers)
        self._amounts = amounts_by_cause(gpu.slices, row_of[place], len(numbers))

    def of_cause(self, node: Node) -> list[Place]:
        amounts = self._amounts[cause_numbers()[node.id]]
        total = amounts.sum()
        return [Place(*self._locations[row], float(amounts[row] / total)) for row in _largest_first(amounts)]

    def lines(self, source: SourceText) -> list[Line]:
        nodes = cause_model(MODEL).cause
        by_leaf = self._amounts * leaf_causes()[:, None]
        totals, rows = by_leaf.sum(axis=0), []
        whole = totals.sum()
        for row in _largest_first(totals):
            file, line, function = self._locations[row]
            causes = {
                nodes[n].id: float(by_leaf[n, row] / totals[row]) for n in _largest_first(by_leaf[:, row])
            }
            share = float(totals[row] / whole)
            rows.append(Line(file, line, function, share, None, Counts(), causes, source.line(file, line)))
        return rows


def _largest_first(amounts: Floats) -> list[int]:
    return list(np.argsort(-amounts, kind="stable")[: np.count_nonzero(amounts > 0)].tolist())
