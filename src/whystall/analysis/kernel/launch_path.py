"""The calls through which a kernel in a call tree was launched."""

import numpy as np

from whystall.analysis.kernel.evidence import KernelEvidence
from whystall.analysis.results import Call
from whystall.profile import ROOT


def launch_path(evidence: KernelEvidence) -> list[Call]:
    """To the launch with most of the kernel's cost, outermost call first."""
    contexts, roots, metric = evidence.profile.contexts, evidence.subject.roots, evidence.lines.metric
    if roots is None or metric is None:
        return []
    _, sampled, values = evidence.quantities.entries(metric)
    by_root = np.bincount(np.searchsorted(roots, sampled, "right") - 1, values, len(roots))
    context, calls = int(roots[by_root.argmax()]), []
    while context != ROOT:
        site = int(contexts.parent[context])
        if contexts.is_frame[context]:
            share = by_root[(roots >= context) & (roots < contexts.end[context])].sum() / by_root.sum()
            file, line = contexts.call_site(site)
            calls.append(Call(contexts.strings[contexts.function[context]], file, line, float(share)))
        context = site
    return calls[::-1]
