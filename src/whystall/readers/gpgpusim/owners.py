"""Decides whose lines are whose, since the per-line file names no kernel."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TypeAlias

from whystall.readers.gpgpusim.run import Run
from whystall.readers.gpgpusim.sites import Site

Kernels: TypeAlias = frozenset[str]
"""The symbols of a subject: one, or those that share a report."""
UNKNOWN: Kernels = frozenset()


def owners(run: Run, subjects: Mapping[Kernels, Sequence[int]]) -> dict[Kernels, list[Site]]:
    if len(subjects) == 1 and run.sites:
        return dict.fromkeys(subjects, run.sites)
    holding = defaultdict(set)
    for subject in subjects:
        for symbol in subject:
            holding[symbol].add(subject)
    found = defaultdict(list)
    for site in run.sites:
        fitting = {each for symbol in site.kernels for each in holding.get(symbol, [frozenset([symbol])])}
        is_sure = len(fitting) == 1 and (not subjects or fitting <= subjects.keys())
        found[fitting.pop() if is_sure else UNKNOWN].append(site)
    return (UNKNOWN in found and _by_totals(run, subjects)) or found


def _by_totals(run: Run, subjects: Mapping[Kernels, Sequence[int]]) -> dict[Kernels, list[Site]] | None:
    """Without PTX: a kernel's rows are adjacent, hold a branch that the log names, and make its total."""
    known = run.log.first_branches if run.log else {}
    branches = {subject: known[symbol] for subject in subjects for symbol in subject if symbol in known}
    if not subjects or len(branches) < len(subjects):
        return None
    ends = {
        total: n
        for n, total in enumerate(accumulate(site.row.counts.threads_reached for site in run.sites), 1)
    }
    found, start, total = {}, 0, 0
    for subject in sorted(subjects, key=branches.__getitem__):
        total += int(sum(run.launched[track].values.get("threads_reached", 0) for track in subjects[subject]))
        own = run.sites[start : ends.get(total, 0)]
        if branches[subject] not in [(site.row.file, site.row.line) for site in own]:
            return None
        found[subject], start = own, start + len(own)
    return found if start == len(run.sites) else None
