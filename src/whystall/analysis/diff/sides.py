"""One side of a comparison: a kernel with its launches, or a program with its runs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from whystall import profile as model
from whystall.analysis.cpu.choice import CpuChoice
from whystall.analysis.kernel.evidence import KernelEvidence
from whystall.analysis.pruning import Limits
from whystall.analysis.report import examine
from whystall.analysis.results import Subject
from whystall.analysis.scan import Scanner
from whystall.analysis.source_text import SourceText
from whystall.analysis.views.view import Request, build_view
from whystall.hardware.event_names import event_key
from whystall.profile import Caveat
from whystall.profile.arrays import Floats


@dataclass
class Side:
    profile: model.Profile
    subject: model.Subject
    results: list[Subject]
    """One, or one for each run of the same command."""
    times: Floats
    """Of each launch or run. Empty if the input has only their sum."""
    shapes: Sequence[tuple[int, int] | None] = field(default_factory=list)
    """The blocks and the threads of a block, for each launch."""
    evidence: KernelEvidence | None = None

    @property
    def result(self) -> Subject:
        return self.results[0]

    @property
    def seconds(self) -> float | None:
        """Of one launch or run."""
        totals = [each.seconds / each.launches for each in self.results if each.seconds and each.launches]
        return sum(totals) / len(totals) if len(totals) == len(self.results) else None

    @property
    def cycles(self) -> float | None:
        """Of one launch or run. A program's are summed over its threads."""
        totals = [each.cycles / (each.launches or 1) for each in self.results if each.cycles]
        if totals:
            return sum(totals) / len(totals)
        metric = self.result.line_metric
        if self.evidence or not metric or event_key(metric) != "cycles":
            return None
        return build_view(Scanner(self.profile, self.subject.tracks), Request(metric=metric, limit=1)).total


def sides(
    profile: model.Profile, subjects: Sequence[model.Subject], source: SourceText, cpu: CpuChoice
) -> tuple[list[Side], list[Caveat]]:
    results, warnings, kernels = examine(profile, subjects, source, Limits(), cpu)
    found = []
    for result, evidence in zip(results, kernels, strict=False):
        times, *shape = (evidence.quantities.each(name) for name in ("seconds", "blocks", "block_threads"))
        shapes = [None if np.isnan(b + t) else (int(b), int(t)) for b, t in zip(*shape, strict=True)]
        # In a call tree a track is a stream, with any number of launches.
        are_launches = evidence.subject.roots is None and not np.isnan(times).any()
        times = times if are_launches else times[:0]
        found.append(Side(profile, evidence.subject, [result], times, shapes, evidence))
    runs = defaultdict(list)
    for pair in zip(
        (each for each in subjects if each.kind == "program"), results[len(kernels) :], strict=True
    ):
        runs[pair[0].name, pair[0].pmu].append(pair)
    for group in runs.values():
        repeats = [result for _, result in group]
        found.append(Side(profile, group[0][0], repeats, np.array([r.seconds for r in repeats if r.seconds])))
    return found, warnings
