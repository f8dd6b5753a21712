"""Kernels in a call tree, from the samples of `hpcrun -e gpu=nvidia,pc`."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np

from whystall.profile import Kind, Subject
from whystall.profile.arrays import Floats, Ints, sum_by
from whystall.readers.hpctoolkit.database import Database, Recorded

_ALL_SAMPLES, _TRUE_COUNT, _PLACEHOLDER = "GINS", "GSAMP:TOT", "<gpu kernel>"
_REASONS = {
    "IFET": "no_instruction",
    "IDEP": "execution_dependency",
    "GMEM": "long_scoreboard",
    "TMEM": "tex_throttle",
    "SYNC": "barrier",
    "CMEM": "imc_miss",
    "PIPE": "math_pipe_throttle",
    "MTHR": "lg_throttle",
    "NSEL": "not_selected",
    "OTHR": "misc",
    "SLP": "sleeping",
}
_REMEDIES = {
    "counters": "For counters and advice, record with `ncu --set full -o report PROGRAM`.",
    "line-table": "Compile with `nvcc -lineinfo`, and run `hpcstruct` on the measurements before `hpcprof`.",
    "more-samples": "Give the kernel more work, or sample more often: `hpcrun -e gpu=nvidia,pc@5`.",
}


def add_kernels(database: Database) -> list[Subject]:
    """Adds the vocabulary's terms to the metrics. Without stall samples there are no kernels."""
    metrics = database.metrics
    stalls = {name: name.removeprefix("GINS:STL_") for name in metrics if name.startswith("GINS:STL_")}
    stalls = {
        name: _REASONS.get(code, code.lower()) for name, code in stalls.items() if code not in ("ANY", "NONE")
    }
    if _ALL_SAMPLES not in metrics or not any(metrics[name].has_values for name in stalls):
        return []
    # GINS is samples times their period.
    samples, weighted = _total(database, _TRUE_COUNT), _total(database, _ALL_SAMPLES)
    scale = samples / weighted if samples > 0 and weighted >= 1 else 1.0
    terms = {f"samples.{reason}": {name: scale} for name, reason in stalls.items()}
    terms["samples_not_issued"] = dict.fromkeys(stalls, scale)
    terms["samples.selected"] = {_ALL_SAMPLES: scale} | dict.fromkeys(stalls, -scale)
    for term, name in {"seconds": "GKER (sec)", "launches": "GKER:COUNT"}.items():
        if name in metrics and metrics[name].has_values:
            terms[term] = {name: 1.0}
    recorded = dict(metrics)
    metrics |= {term: Recorded(partial(_combined, recorded, parts), True) for term, parts in terms.items()}
    return _kernels(database, [metrics[name] for name in (_ALL_SAMPLES, "seconds") if name in metrics])


def _total(database: Database, name: str) -> float:
    metric, tracks = database.metrics.get(name), range(len(database.labels))
    return sum(float(metric.of_track(track)[1].sum()) for track in tracks) if metric else 0.0


def _combined(
    metrics: Mapping[str, Recorded], factors: Mapping[str, float], track: int
) -> tuple[Ints, Floats]:
    parts = [metrics[name].of_track(track) for name in factors]
    contexts, inverse = np.unique(np.concatenate([contexts for contexts, _ in parts]), return_inverse=True)
    scaled = np.concatenate(
        [values * factor for (_, values), factor in zip(parts, factors.values(), strict=True)]
    )
    sums = sum_by(inverse, scaled, len(contexts))
    kept = sums > 1e-9 * sum_by(inverse, np.abs(scaled), len(contexts))
    return contexts[kept], sums[kept]


def _kernels(database: Database, metrics: list[Recorded]) -> list[Subject]:
    """A kernel is a frame under HPCToolkit's placeholder for a launch."""
    tree = database.contexts
    is_placeholder = tree.is_frame & np.array([name == _PLACEHOLDER for name in tree.strings])[tree.function]
    caller = tree.nearest(tree.is_frame)[tree.parent]
    # Where there is no placeholder, or nothing under it, the samples' own function has to do.
    found = tree.nearest(tree.is_frame & is_placeholder[caller])
    roots = np.where(found > 0, found, tree.nearest(tree.kind == Kind.CALL))
    by_name = defaultdict[str, tuple[set[int], set[int]]](lambda: (set(), set()))
    for track in range(len(database.labels)):
        contexts = np.concatenate([metric.of_track(track)[0] for metric in metrics])
        for root in np.unique(roots[contexts]).tolist():
            kernel_roots, tracks = by_name[tree.strings[tree.function[root]] or _PLACEHOLDER]
            kernel_roots.add(root)
            tracks.add(track)
    return [
        Subject(
            name,
            "kernel",
            None,
            np.array(sorted(tracks)),
            "nvidia",
            _REMEDIES,
            tree.outermost(sorted(kernel_roots)),
        )
        for name, (kernel_roots, tracks) in by_name.items()
    ]
