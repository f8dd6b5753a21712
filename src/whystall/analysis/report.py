"""Analyzes the subjects of a profile. Start here to follow one `whystall analyze`.

`build_report` has `examine` analyze the chosen subjects, and cuts the lists short with `pruning.py`.
A subject is a GPU's timeline, a kernel or a program. Each is analyzed in two steps: its evidence is gathered
from the profile, and then a result is written from that evidence.

    examine
    ├─ timelines   timeline/             why the GPU was idle, and what ran
    ├─ kernels     kernel/evidence.py    the counters of each launch and line
    │              kernel/report.py      the result
    └─ programs    program.py            the hot functions and lines, and the result
                   ├─ population.py      which ranks or threads to compare
                   ├─ imbalance.py       the finding `load-imbalance`
                   └─ cpu/               the top-down tree, if there are CPU events

Kernels and CPUs share three modules: `causes.py` evaluates a cause model on the evidence,
`cause_report.py` lists the tree that comes of it, and `advice.py` evaluates the rules.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from whystall import profile as model
from whystall.analysis.cpu.choice import CpuChoice
from whystall.analysis.kernel.checks import kernel_warnings
from whystall.analysis.kernel.evidence import KernelEvidence, gather
from whystall.analysis.kernel.report import report_kernels
from whystall.analysis.kernel.rule_totals import rule_totals
from whystall.analysis.pruning import Limits, prune, prune_tunings
from whystall.analysis.results import Report, RuleTotal, Subject
from whystall.analysis.scan import Workers
from whystall.analysis.selection import check_label, matches, select
from whystall.analysis.source_text import SourceText, files_of
from whystall.profile import ProfileWarning

if TYPE_CHECKING:
    from whystall.analysis.program import Program
    from whystall.analysis.timeline.report import Timeline


class ReportRequest(NamedTuple):
    """The user's choices of what a report is about, and of how its figures are formed."""

    kernel: str | None = None
    launch: int | None = None
    cpu: CpuChoice = CpuChoice()
    per: str | None = None
    """A program's tracks are summed by this label before statistics."""


class Examination(NamedTuple):
    """A report before it is pruned."""

    subjects: list[Subject]
    """The timelines come first, then the kernels, longest first, and then the programs in their order."""
    warnings: list[ProfileWarning]
    kernels: list[KernelEvidence]
    """This is the evidence of the kernels in `subjects`, in the same order."""
    programs: list["Program"]
    """This is the evidence of the programs."""
    timelines: list["Timeline"]
    """This is the evidence of the timelines, which are either in `subjects` or in `gpus`."""
    gpus: list[Subject]

    @property
    def evidence(self) -> list["Timeline | KernelEvidence | Program"]:
        """List the evidence of each of `subjects`."""
        return [*([] if self.gpus else self.timelines), *self.kernels, *self.programs]

    def rule_totals(self, source: SourceText, limits: Limits) -> list[RuleTotal]:
        """Sum the kernels' findings by rule. The limits must be those that they were examined with."""
        results = [subject for subject in self.subjects if subject.kind == "kernel"]
        return rule_totals(results, self.kernels, source, limits.subjects)


def build_report(
    profile: model.Profile,
    request: ReportRequest,
    source: SourceText,
    limits: Limits,
    workers: Workers | None = None,
) -> Report:
    examination = examine(profile, request, source, limits, workers)
    subjects, gpus = prune(examination.subjects, limits), prune(examination.gpus, limits)
    warnings = [*examination.warnings, *source.warnings(files_of(subjects))]
    tunings = [
        each for each in profile.tunings if request.kernel is None or matches(request.kernel, each.kernel)
    ]
    report = Report(
        warnings=list(dict.fromkeys(warnings)),
        subjects=subjects,
        gpus=gpus,
        rule_totals=examination.rule_totals(source, limits),
        tunings=tunings,
    )
    return prune_tunings(report, limits.subjects, limits.trials)


def examine(
    profile: model.Profile,
    request: ReportRequest,
    source: SourceText,
    limits: Limits,
    workers: Workers | None = None,
) -> Examination:
    """Analyze the chosen subjects. The limits only save work on kernels that will not be shown."""
    subjects, cpu, per = select(profile, request.kernel, request.launch), request.cpu, request.per
    if per is not None:
        check_label(profile, per)

    kernels = gather(profile, [subject for subject in subjects if subject.kind == "kernel"], limits.detailed)
    results = report_kernels(kernels, source, limits.subjects)
    warnings = [*profile.warnings, *kernel_warnings(kernels)]

    timelines, gpus = list["Timeline"](), list[Subject]()
    if profile.spans is not None or profile.subjects[0].kind == "timeline":
        from whystall.analysis.timeline.report import report_timelines

        timelines, gpus, timeline_warnings = report_timelines(profile, subjects, results, source)
        if profile.subjects[0].kind == "timeline":
            results, gpus, warnings = [*gpus, *results], [], [*warnings, *timeline_warnings]

    runs = [subject for subject in subjects if subject.kind == "program"]
    if not runs:
        return Examination(results, warnings + _unused_options(cpu, per), kernels, [], timelines, gpus)
    from whystall.analysis.program import Program, report_program

    programs = [Program(profile, run, cpu, workers, per) for run in runs]
    warnings_by_run = []
    for program in programs:
        result, run_warnings = report_program(program, source)
        # Several runs, or a hybrid's kinds of core, are not parts of one time.
        results.append(result if len(programs) == 1 else replace(result, share=None))
        warnings_by_run.append(run_warnings)
    warnings += _merge_warnings(runs, warnings_by_run)
    return Examination(results, warnings, kernels, programs, timelines, gpus)


def _unused_options(cpu: CpuChoice, per: str | None) -> list[ProfileWarning]:
    messages = []
    if any(cpu):
        messages.append("The input is of a GPU, so `--cpu` and `--metrics-file` do nothing.")
    if per is not None:
        messages.append("The report of a GPU has no statistics across tracks, so `--per` does nothing.")
    return [ProfileWarning("not-counted", message) for message in messages]


def _merge_warnings(
    programs: Sequence[model.Subject], warnings_by_run: Sequence[Sequence[ProfileWarning]]
) -> list[ProfileWarning]:
    """Give each warning once, and name the runs that have it unless all do."""
    runs_by_warning = defaultdict[ProfileWarning, list[int]](list)
    for number, warnings in enumerate(warnings_by_run, 1):
        for warning in warnings:
            runs_by_warning[warning].append(number)
    merged = []
    for warning, numbers in runs_by_warning.items():
        prefix = "" if len(numbers) == len(programs) else f"{_name_runs(programs, numbers)}: "
        merged.append(ProfileWarning(warning.code, prefix + warning.message))
    return merged


def _name_runs(programs: Sequence[model.Subject], numbers: Sequence[int]) -> str:
    """Name runs by their kinds of core if that tells them apart, and else as in "Runs 1-3, 5"."""
    pmus = [program.pmu for program in programs]
    if all(pmus) and len(set(pmus)) == len(pmus):
        return ", ".join(pmus[number - 1] for number in numbers)
    named = set(numbers)
    firsts = [number for number in numbers if number - 1 not in named]
    lasts = [number for number in numbers if number + 1 not in named]
    ranges = (
        f"{first}-{last}" if last > first else str(first) for first, last in zip(firsts, lasts, strict=True)
    )
    return f"{'Runs' if len(numbers) > 1 else 'Run'} {', '.join(ranges)}"
