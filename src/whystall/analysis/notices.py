"""Warnings: what the input lacks, and how to record it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from whystall.analysis.kernel_evidence import KernelEvidence
from whystall.analysis.results import Notice
from whystall.formulas import Scope
from whystall.profile import Profile, Subject
from whystall.profile.arrays import Floats
from whystall.symbols.names import short_name

_MOST_NAMED = 3


def notices(profile: Profile, subjects: Sequence[KernelEvidence]) -> list[Notice]:
    """One for each problem, naming the subjects that have it. Call it last, when all values were read."""
    having = defaultdict(list)
    for evidence in subjects:
        remedies, scope = evidence.subject.remedies, _scope(evidence)
        for rank, check in enumerate(evidence.model.check):
            if check.when.evaluate(scope) > 0:
                having[rank, check.code, check.says, remedies.get(check.remedy, "")].append(evidence)
    found = [
        Notice(code, f"{says.format(kernels=_names(group, len(subjects)))} {remedy}".strip())
        for (_, code, says, remedy), group in sorted(having.items(), key=lambda item: item[0])
    ]
    problems = dict.fromkeys(problem for evidence in subjects for problem in evidence.inspection.problems)
    found += [Notice("no-blame", f"Waits are not traced to their cause: {problem}.") for problem in problems]
    return (
        [Notice(caveat.code, caveat.message) for caveat in profile.caveats]
        + found
        + _impossible_values(subjects)
    )


def of_runs(programs: Sequence[Subject], said: Sequence[Sequence[Notice]]) -> list[Notice]:
    """Each once, naming the runs that have it unless all do."""
    having = defaultdict[Notice, list[int]](list)
    for number, own in enumerate(said, 1):
        for notice in own:
            having[notice].append(number)
    pmus = [program.pmu for program in programs]

    def which(numbers: list[int]) -> str:
        if all(pmus) and len(set(pmus)) == len(pmus):
            return ", ".join(pmus[number - 1] for number in numbers)
        stretches = [[n for _, n in group] for _, group in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
        listed = ", ".join(f"{each[0]}{f'-{each[-1]}' * (len(each) > 1)}" for each in stretches)
        return f"Run{'s' * (len(numbers) > 1)} {listed}"

    return [
        Notice(notice.code, f"{which(numbers)}: " * (len(numbers) < len(programs)) + notice.message)
        for notice, numbers in having.items()
    ]


def _scope(evidence: KernelEvidence) -> Scope:
    lines = evidence.lines
    weights, reasons = evidence.quantities.weights, [b.each for b in evidence.tree if b.is_split_part]
    coverage = {
        "with_lines": float(lines.shares[lines.has_line].sum()) if lines.metric else math.nan,
        "with_reasons": float(weights[~np.isnan(reasons[0])].sum() / weights.sum()) if reasons else math.nan,
        "simulated": float(evidence.subject.is_simulated),
    }

    def lookup(name: str) -> Floats | float:
        return coverage[name] if name in coverage else evidence.quantities.combined(name)

    return Scope(evidence.model.define, lookup)


def _impossible_values(subjects: Sequence[KernelEvidence]) -> list[Notice]:
    affected = [evidence for evidence in subjects if evidence.quantities.impossible]
    if not affected:
        return []
    values = {name: value for evidence in affected for name, value in evidence.quantities.impossible.items()}
    listed = ", ".join(f"{name} {value}" for name, value in values.items())
    remedy = affected[0].subject.remedies.get("steady-passes", "")
    message = f"Impossible values are left out for {_names(affected, len(subjects))}: {listed}. {remedy}"
    return [Notice("impossible-values", message.strip())]


def _names(group: Sequence[KernelEvidence], subjects: int) -> str:
    if len(group) == subjects > _MOST_NAMED:
        return f"the {subjects} kernels"
    names = list(dict.fromkeys(short_name(evidence.subject.name) for evidence in group))
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(group) - _MOST_NAMED + 1} more kernels"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
