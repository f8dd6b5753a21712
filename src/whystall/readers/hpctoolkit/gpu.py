"""Kernels in a call tree, from their times and from the samples of `hpcrun -e gpu=nvidia,pc`."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np

from whystall.profile import Kind, Subject
from whystall.profile.arrays import Floats, Ints, sum_by
from whystall.readers.hpctoolkit.database import Database, Recorded

ALL_SAMPLES, _TRUE_COUNT, _PLACEHOLDER = "GINS", "GSAMP:TOT", "<gpu kernel>"
KERNEL_TIMES = {"GKER (sec)": 1.0, "GKER (s)": 1.0, "GKER (us)": 1e-6}
"""With the seconds in each unit."""
_TERMS = {"seconds": KERNEL_TIMES, "launches": {"GKER:COUNT": 1.0}}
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
SAMPLING_REMEDY = "For NVIDIA kernels, `hpcrun -e gpu=nvidia,pc` records them."
_REMEDIES = {
    "causes": SAMPLING_REMEDY,
    "samples": SAMPLING_REMEDY,
    "counters": "For counters and advice, record with `ncu --set full -o report PROGRAM`.",
    "line-table": "Compile with `nvcc -lineinfo`, and run `hpcstruct` on the measurements before `hpcprof`.",
    "more-samples": "Give the kernel more work, or sample more often: `hpcrun -e gpu=nvidia,pc@5`.",
}


def stall_metrics(database: Database) -> dict[str, str]:
    """The cause that each stands for. Empty unless stalls were sampled."""
    metrics = database.metrics
    codes = {name: name.removeprefix("GINS:STL_") for name in metrics if name.startswith("GINS:STL_")}
    stalls = {
        name: _REASONS.get(code, code.lower()) for name, code in codes.items() if code not in ("ANY", "NONE")
    }
    return stalls if ALL_SAMPLES in metrics and any(metrics[name].has_values for name in stalls) else {}


def add_kernels(database: Database) -> list[Subject]:
    """Adds the vocabulary's terms to the metrics."""
    metrics, recorded = database.metrics, dict(database.metrics)
    terms = _sample_terms(database)
    for term, factors in _TERMS.items():
        if name := next((name for name in factors if name in metrics and metrics[name].has_values), None):
            terms[term] = {name: factors[name]}
    metrics |= {term: Recorded(partial(_combined, recorded, parts), True) for term, parts in terms.items()}
    return _kernels(database, [metrics[name] for name in (ALL_SAMPLES, "seconds") if name in metrics])


def _sample_terms(database: Database) -> dict[str, dict[str, float]]:
    """For each, the factors of the metrics that it sums."""
    if not (stalls := stall_metrics(database)):
        return {}
    # GINS is samples times their period.
    samples, weighted = _total(database, _TRUE_COUNT), _total(database, ALL_SAMPLES)
    scale = samples / weighted if samples > 0 and weighted >= 1 else 1.0
    return {f"samples.{reason}": {name: scale} for name, reason in stalls.items()} | {
        "samples_not_issued": dict.fromkeys(stalls, scale),
        "samples.selected": {ALL_SAMPLES: scale} | dict.fromkeys(stalls, -scale),
    }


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
