"""Gathers what the page of a profile or of a comparison shows."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from whystall import profile as model
from whystall.analysis.diff.results import Diff
from whystall.analysis.kernel.evidence import KernelEvidence
from whystall.analysis.page.calls import list_calls
from whystall.analysis.page.results import Calls, DiffPage, Page, SourceFile
from whystall.analysis.page.streams import MAX_BOXES, lay_out_streams
from whystall.analysis.population import all_populations, scan_members
from whystall.analysis.program import Program
from whystall.analysis.pruning import Limits, prune
from whystall.analysis.report import ReportRequest, examine
from whystall.analysis.results import Breakdown, Cause, Line, Place, Report, Subject
from whystall.analysis.scan import Scanner, Workers
from whystall.analysis.source_text import SourceText
from whystall.analysis.timeline.report import Timeline
from whystall.hardware.rule import Explanation, all_topics
from whystall.profile import ProfileWarning
from whystall.profile.launch_sums import sums_of

LIMITS = Limits(subjects=100, detailed=100, lines=2000, tracks=256, intervals=2000)
DIFF_ROWS_BY_DEFAULT = 500
DIFF_PAIRS_BY_DEFAULT = 100

_MAX_LINES_OF_A_WHOLE_FILE = 500
_CONTEXT_LINES = 10

_Evidence = TypeVar("_Evidence")


def build_page(
    profile: model.Profile,
    request: ReportRequest,
    source: SourceText,
    limit: int | None,
    workers: Workers | None,
    *,
    examines_all: bool = False,
) -> tuple[Page, Report]:
    """Build the page, and the report before pruning. With `examines_all` that has every kernel's findings."""
    limits = LIMITS if limit is None else Limits.uniform(limit)
    examined = Limits() if examines_all else limits
    examination = examine(profile, request, source, examined, workers)
    unpruned, warnings = examination.subjects, examination.warnings
    with_evidence = list(_pruned(unpruned, examination.evidence, limits))
    with_evidence += _pruned(examination.gpus, examination.timelines, limits)
    # The rows for the rest come last, since the page counts only the subjects that can be chosen.
    with_evidence.sort(key=lambda pair: pair[0].folded > 0)
    subjects = [subject for subject, _ in with_evidence]
    calls = [_calls(each, row, workers) for row, each in with_evidence]
    max_boxes = sys.maxsize // MAX_BOXES if limit == 0 else MAX_BOXES // max(len(examination.timelines), 1)
    streams = [
        lay_out_streams(each.gpu, max_boxes)
        if isinstance(each, Timeline) and each.gpu and not row.folded
        else None
        for row, each in with_evidence
    ]
    files = {
        path: _source_file(path, numbers, source) for path, numbers in _lines_shown(subjects, calls).items()
    }
    topics = [cause.id for subject in subjects for cause in subject.causes]
    topics += [finding.rule for subject in subjects for finding in subject.findings]
    page = Page(
        list(dict.fromkeys([*warnings, *_pruning_warnings(subjects), *source.warnings(files)])),
        subjects,
        calls,
        streams,
        files,
        _explanations(topics, with_evidence[0][1].subject.model),
        examination.rule_totals(source, examined),
        list(profile.tunings),
    )
    return page, Report(warnings=warnings, subjects=unpruned, gpus=examination.gpus)


def _pruned(
    subjects: Sequence[Subject], evidence: Sequence[_Evidence], limits: Limits
) -> Iterator[tuple[Subject, _Evidence]]:
    """Pair each subject with its evidence. Timelines are cut short apart from the others."""
    for is_timeline in (True, False):
        rows = [n for n, subject in enumerate(subjects) if (subject.kind == "timeline") == is_timeline]
        pruned = prune([_with_functions_of_causes(subjects[n]) for n in rows], limits)
        yield from zip(pruned, (evidence[n] for n in rows), strict=False)


def build_diff_page(diff: Diff, inputs: Sequence[str], profiles: Sequence[model.Profile]) -> DiffPage:
    """`inputs` are the names of the files, and `profiles` what they hold."""
    pairs = diff.subjects
    topics = [cause.id for pair in pairs for cause in pair.causes]
    topics += [finding.rule for pair in pairs for finding in (*pair.findings_new, *pair.findings_uncovered)]
    topics += [finding.rule for kernel in diff.only_after for finding in kernel.findings]
    devices = (", ".join(dict.fromkeys(filter(None, (s.device for s in each.subjects)))) for each in profiles)
    names = list(dict.fromkeys(inputs))
    # A page is passed on, so it names folders only as far as they tell the files apart.
    common = os.path.commonpath([Path(name).absolute().parent for name in names])
    names = [os.path.relpath(name, common) for name in names]
    return DiffPage(
        diff,
        names,
        list(dict.fromkeys(filter(None, devices))),
        _explanations(topics, pairs[0].cause_model if pairs else ""),
    )


def _explanations(names: Iterable[str], cause_model: str) -> dict[str, Explanation]:
    """Explain each cause or rule, in the cause model's own terms where it has them."""
    needed = set(names)
    return {
        topic.name: topic.elsewhere.get(cause_model, topic.explanation)
        for topic in all_topics()
        if topic.name in needed
    }


def _with_functions_of_causes(subject: Subject) -> Subject:
    return replace(subject, causes=list(map(_with_functions, subject.causes)))


def _with_functions(cause: Cause) -> Cause:
    """A kernel's cause lists only its lines, so sum those by function."""
    if cause.functions:
        return cause
    shares = defaultdict[str | None, float](float)
    for place in cause.lines:
        shares[place.function] += place.share
    names = sorted(shares, key=lambda name: -shares[name])
    functions = [Place(None, None, name, shares[name]) for name in names]
    return replace(cause, functions=functions) if len(functions) > 1 else cause


def _calls(
    evidence: Timeline | KernelEvidence | Program, subject: Subject, workers: Workers | None
) -> Calls | None:
    profile, origin, metric = evidence.profile, evidence.subject, subject.line_metric
    # A kernel inside a call tree is among the calls of its program.
    if subject.folded or metric is None or origin.roots is not None:
        return None
    if isinstance(evidence, Program):
        return list_calls(evidence.scanner, metric, _populations(evidence, subject))
    if origin.kind == "kernel":
        scanner = Scanner(profile, np.union1d(origin.tracks, sums_of(profile.tracks, origin.tracks)), workers)
        return list_calls(scanner, metric, {"launches": scanner})
    return list_calls(Scanner(profile, origin.tracks, workers), metric, {})


def _populations(program: Program, subject: Subject) -> dict[str, Scanner]:
    scanner, per = program.scanner, program.per
    if subject.population and program.load:
        return {each.name: scan_members(scanner, each) for each in all_populations(program.load, per)}
    # Without a population, threads that run side by side are one that works and its helpers.
    has_spread = per is None and (program.profile.summary or not program.subject.has_parallel_tracks)
    return {"tracks": scanner} if has_spread else {}


def _lines_shown(subjects: Sequence[Subject], calls: Sequence[Calls | None]) -> dict[str, set[int]]:
    """Collect the numbers of the lines that the page links to, by file."""
    numbers = defaultdict(set)
    for subject in subjects:
        places = [(finding.file, finding.line) for finding in subject.findings]
        places += [(line.file, line.line) for line in subject.lines]
        places += [(wait.file, wait.line) for line in subject.lines for wait in line.waits_for]
        places += [(place.file, place.line) for cause in subject.causes for place in cause.lines]
        for file, number in places:
            if file and number:
                numbers[file].add(number)
    # A call links to its line, in the files that the page has anyway.
    for called in filter(None, calls):
        for table in called.views.values():
            for name, number in set(zip(table.file, table.line, strict=True)):
                if number and called.strings[name] in numbers:
                    numbers[called.strings[name]].add(number)
    return numbers


def _source_file(path: str, numbers: set[int], source: SourceText) -> SourceFile:
    """Take a short file whole, and of a long one the stretches around these lines."""
    lines = source.lines(path)
    if lines is None:
        if source.quoting == "none":
            return SourceFile("no-source", [], [])
        return SourceFile("withheld" if source.is_withheld(path) else "missing", [], [])
    reach = len(lines) if len(lines) <= _MAX_LINES_OF_A_WHOLE_FILE else _CONTEXT_LINES
    shown = set[int]()
    for number in numbers:
        shown.update(range(max(number - reach, 1), min(number + reach, len(lines)) + 1))
    return SourceFile("shown", lines[: max(shown, default=0)], sorted(shown))


def _pruning_warnings(subjects: Sequence[Subject]) -> Iterator[ProfileWarning]:
    lists: dict[str, list[Sequence[Subject | Line | Place | Breakdown]]] = {
        "kernels or runs": [subjects],
        "lines": [subject.lines for subject in subjects],
        "functions": [subject.hot_functions for subject in subjects],
        "tracks": [subject.tracks for subject in subjects],
        "intervals": [subject.timeline for subject in subjects],
    }
    cut = [name for name, every in lists.items() if any(rows and rows[-1].folded for rows in every)]
    if cut:
        yield ProfileWarning(
            "pruned",
            f"Not all {' and '.join(cut)} are listed. One row sums the rest, so totals are whole. "
            "`--limit 0` lists them all.",
        )
