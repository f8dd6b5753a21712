"""Warnings: what the input lacks of its kernels, and how to record it."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from whystall.analysis.kernel.evidence import KernelEvidence
from whystall.formulas import Scope
from whystall.profile import Caveat
from whystall.profile.arrays import Floats
from whystall.symbols.names import short_name

_MOST_NAMED = 3


def kernel_caveats(subjects: Sequence[KernelEvidence]) -> list[Caveat]:
    """One for each problem, naming the subjects that have it. Call it last, when all values were read."""
    having = defaultdict(list)
    for evidence in subjects:
        remedies, scope = evidence.subject.remedies, _scope(evidence)
        for rank, check in enumerate(evidence.model.check):
            if check.when.evaluate(scope) > 0:
                having[rank, check.code, check.says, remedies.get(check.remedy, "")].append(evidence)
    found = [
        Caveat(code, f"{says.format(kernels=_names(group, len(subjects)))} {remedy}".strip())
        for (_, code, says, remedy), group in sorted(having.items(), key=lambda item: item[0])
    ]
    problems = dict.fromkeys(problem for evidence in subjects for problem in evidence.inspection.problems)
    found += [Caveat("no-blame", f"Waits are not traced to their cause: {problem}.") for problem in problems]
    return found + _impossible_values(subjects)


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


def _impossible_values(subjects: Sequence[KernelEvidence]) -> list[Caveat]:
    affected = [evidence for evidence in subjects if evidence.quantities.impossible]
    if not affected:
        return []
    values = {name: value for evidence in affected for name, value in evidence.quantities.impossible.items()}
    listed = ", ".join(f"{name} {value}" for name, value in values.items())
    remedy = affected[0].subject.remedies.get("steady-passes", "")
    message = f"Impossible values are left out for {_names(affected, len(subjects))}: {listed}. {remedy}"
    return [Caveat("impossible-values", message.strip())]


def _names(group: Sequence[KernelEvidence], subjects: int) -> str:
    if len(group) == subjects > _MOST_NAMED:
        return f"the {subjects} kernels"
    names = list(dict.fromkeys(short_name(evidence.subject.name) for evidence in group))
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(group) - _MOST_NAMED + 1} more kernels"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
