"""Makes a Profile of a database in either format, and finds the GPU kernels in its call tree."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from whystall.errors import InputError
from whystall.profile import (
    ROOT,
    Column,
    Contexts,
    Entries,
    Kind,
    Metric,
    Profile,
    ProfileWarning,
    Subject,
    Summary,
    Tracks,
)
from whystall.profile.arrays import Floats, Ints, sum_by
from whystall.profile.vocabulary import term
from whystall.readers.run_files import RECORD_CAUSES

UNKNOWN_PROCEDURE = "<unknown procedure>"

# A block of this size stays in the CPU's cache, and needs no fresh pages.
_BLOCK_ENTRIES = 1 << 13
_CPU_TIME = re.compile(
    r"(CPUTIME|REALTIME|WALLCLOCK)\b.*|(.*::)?((cpu[-_])?cycles|(cpu|task)-clock)|PAPI_TOT_CYC", re.IGNORECASE
)
_GPU_TIME = re.compile(r"G(PUOP|KER|MEM|MSET|[XI]COPY|SYNC|PAGE|SCR)(:\w+)? \((s|sec|us)\)")
_SECONDS_PER_KERNEL_TIME = {"GKER (sec)": 1.0, "GKER (s)": 1.0, "GKER (us)": 1e-6}
_LAUNCHES = "GKER:COUNT"
# GINS is the samples of GPU instructions times their period, and GSAMP:TOT is how many there were.
_GPU_SAMPLES, _GPU_SAMPLE_COUNT, _STALL_PREFIX = "GINS", "GSAMP:TOT", "GINS:STL_"
_STALL_REASONS = {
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
_LAUNCH_PLACEHOLDER = "<gpu kernel>"

_RECORD_STALLS = "For NVIDIA kernels, `hpcrun -e gpu=nvidia,pc` records them."
_PROGRAM_REMEDIES = {
    "causes": f"{RECORD_CAUSES} {_RECORD_STALLS}",
    "line-table": "Compile with `-g`, and run `hpcstruct` before `hpcprof`.",
}
_KERNEL_REMEDIES = {
    "causes": _RECORD_STALLS,
    "samples": _RECORD_STALLS,
    "counters": "For counters and advice, record with `ncu --set full -o report PROGRAM`.",
    "line-table": "Compile with `nvcc -lineinfo`, and run `hpcstruct` on the measurements before `hpcprof`.",
    "more-samples": "Give the kernel more work, or sample more often: `hpcrun -e gpu=nvidia,pc@5`.",
}
_NO_CPU_TIME = ProfileWarning(
    "not-counted",
    "The database has no CPU time, so the length of the run is not known. `hpcrun -e REALTIME` adds it.",
)


class StoredMetric(NamedTuple):
    read_track: Callable[[int], tuple[Ints, Floats]]
    """This gives a track's contexts and their exclusive values."""
    has_values: bool

    def total(self, track_count: int) -> float:
        return sum(float(values.sum()) for _, values in map(self.read_track, range(track_count)))


@dataclass(frozen=True)
class Database:
    """What either format holds. Its fields mean what those of a Profile do."""

    name: str
    folder: Path | None
    contexts: Contexts
    labels: Sequence[Mapping[str, str]]
    metrics: Mapping[str, StoredMetric]
    derived: Mapping[str, str]
    warnings: Sequence[ProfileWarning]
    columns: Mapping[str, Column] = field(default_factory=dict)
    summary: Summary | None = None


def source_path(path: str) -> str:
    """Drop what HPCToolkit writes where it knows no file, such as the module's name in brackets."""
    return "" if path.startswith(("[", "<unknown file>", "~unknown-file~")) else path


def build_profile(database: Database) -> Profile:
    # A derived metric's stored values are sums of ratios, which mean nothing.
    stored = {name: metric for name, metric in database.metrics.items() if name not in database.derived}
    main_metrics = sorted((name for name, metric in stored.items() if metric.has_values), key=_preference)
    if not main_metrics or not database.labels:
        problem = "has no values for its metrics" if stored else "has no metrics, so no values"
        raise InputError(str(database.folder or database.name), f"the database {problem}")

    # The time of kernels is not that of the program. So without CPU time each kernel is a subject.
    track_count, metrics, kernels = len(database.labels), dict(stored), list[Subject]()
    if main_metrics[0] in _SECONDS_PER_KERNEL_TIME or _stall_reasons(stored):
        metrics |= _kernel_metrics(stored, track_count)
        costs = [metrics[name] for name in (_GPU_SAMPLES, "seconds") if name in metrics]
        kernels = _find_kernels(database.contexts, costs, track_count)
    has_only_gpu_time = bool(_GPU_TIME.fullmatch(main_metrics[0]))
    program = Subject(
        name=database.name,
        kind="program",
        device=None,
        tracks=np.arange(track_count),
        model="program",
        remedies=_PROGRAM_REMEDIES,
        # A thread's GPU time is not how long it ran.
        has_parallel_tracks=not has_only_gpu_time,
    )
    measured = np.ones(track_count, dtype=bool)
    numbered = {f"{sign}{number}": Column(name) for number, name in enumerate(stored) for sign in "$#"}
    return Profile(
        contexts=database.contexts,
        tracks=Tracks(database.labels, {}),
        subjects=kernels or [program],
        metrics={name: Metric(name, _unit(name), "measured", measured) for name in metrics},
        values=_StreamedValues(metrics),
        sources={},
        warnings=[*database.warnings, _NO_CPU_TIME] if has_only_gpu_time else database.warnings,
        main_metrics=main_metrics,
        summary=database.summary,
        derived=database.derived,
        columns=database.columns or numbered,
        folder=database.folder,
    )


def _preference(metric: str) -> tuple[bool, ...]:
    """Sort GPU samples first, then CPU time, the time of kernels, and that of all GPU operations."""
    return (
        metric != _GPU_SAMPLES,
        not _CPU_TIME.fullmatch(metric),
        metric not in _SECONDS_PER_KERNEL_TIME,
        not metric.startswith("GPUOP "),
    )


def _unit(metric: str) -> str:
    if in_brackets := re.search(r"\((\w+)\)$", metric):
        return in_brackets[1]
    meaning = term(metric)
    return meaning.unit if meaning else "events"


class _StreamedValues:
    """Reads one track at a time, so that a database is never whole in memory."""

    def __init__(self, metrics: Mapping[str, StoredMetric]) -> None:
        self._metrics = metrics

    def blocks(self, metric: str, tracks: Ints) -> Iterator[Entries]:
        block, size = {}, 0
        for track in tracks.tolist():
            _, values = block[track] = self._metrics[metric].read_track(track)
            size += len(values) + 1
            if size >= _BLOCK_ENTRIES:
                yield _entries(block)
                block, size = {}, 0
        if block:
            yield _entries(block)


def _entries(by_track: Mapping[int, tuple[Ints, Floats]]) -> Entries:
    contexts, values = zip(*by_track.values(), strict=True)
    if len(by_track) == 1:
        # A large track needs no copy, and no memory for its number.
        return Entries(np.broadcast_to(list(by_track), len(values[0])), contexts[0], values[0])
    tracks = np.repeat(list(by_track), list(map(len, values)))
    return Entries(tracks, np.concatenate(contexts), np.concatenate(values))


_Factors: TypeAlias = Mapping[str, float]
"""This is the factor of each stored metric in a weighted sum."""


def _stall_reasons(stored: Mapping[str, StoredMetric]) -> dict[str, str]:
    """Give our name for the reason of each stall metric, or nothing if stalls were not sampled."""
    codes = {name: name.removeprefix(_STALL_PREFIX) for name in stored if name.startswith(_STALL_PREFIX)}
    reasons = {
        name: _STALL_REASONS.get(code, code.lower())
        for name, code in codes.items()
        if code not in ("ANY", "NONE")
    }
    return reasons if _GPU_SAMPLES in stored and any(stored[name].has_values for name in reasons) else {}


def _kernel_metrics(stored: Mapping[str, StoredMetric], track_count: int) -> dict[str, StoredMetric]:
    """Translate HPCToolkit's GPU metrics into the vocabulary that cause models use."""
    sums = _sample_sums(stored, track_count)
    present = {name for name, metric in stored.items() if metric.has_values}
    if time := next((name for name in _SECONDS_PER_KERNEL_TIME if name in present), None):
        sums["seconds"] = {time: _SECONDS_PER_KERNEL_TIME[time]}
    if _LAUNCHES in present:
        sums["launches"] = {_LAUNCHES: 1.0}
    return {
        name: StoredMetric(partial(_weighted_sum, stored, factors), has_values=True)
        for name, factors in sums.items()
    }


def _sample_sums(stored: Mapping[str, StoredMetric], track_count: int) -> dict[str, _Factors]:
    if not (reasons := _stall_reasons(stored)):
        return {}
    count = stored[_GPU_SAMPLE_COUNT].total(track_count) if _GPU_SAMPLE_COUNT in stored else 0
    weighted = stored[_GPU_SAMPLES].total(track_count)
    per_period = count / weighted if count > 0 and weighted >= 1 else 1.0
    return {
        **{f"samples.{reason}": {name: per_period} for name, reason in reasons.items()},
        "samples_not_issued": dict.fromkeys(reasons, per_period),
        "samples.selected": {_GPU_SAMPLES: per_period} | dict.fromkeys(reasons, -per_period),
    }


def _weighted_sum(stored: Mapping[str, StoredMetric], factors: _Factors, track: int) -> tuple[Ints, Floats]:
    parts = [(*stored[name].read_track(track), factor) for name, factor in factors.items()]
    contexts, inverse = np.unique(np.concatenate([contexts for contexts, _, _ in parts]), return_inverse=True)
    terms = np.concatenate([values * factor for _, values, factor in parts])
    sums = sum_by(inverse, terms, len(contexts))
    exceeds_rounding = sums > 1e-9 * sum_by(inverse, np.abs(terms), len(contexts))
    return contexts[exceeds_rounding], sums[exceeds_rounding]


def _find_kernels(tree: Contexts, costs: Sequence[StoredMetric], track_count: int) -> list[Subject]:
    """A kernel is a frame under HPCToolkit's placeholder for a launch."""
    names_placeholder = np.array([name == _LAUNCH_PLACEHOLDER for name in tree.strings])
    is_placeholder = tree.is_frame & names_placeholder[tree.function]
    caller = tree.nearest(tree.is_frame)[tree.parent]
    launched = tree.nearest(tree.is_frame & is_placeholder[caller])
    # Where there is no placeholder, or nothing under it, the cost's own function has to do.
    kernel_root = np.where(launched != ROOT, launched, tree.nearest(tree.kind == Kind.CALL))

    roots, tracks = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
    for track in range(track_count):
        contexts = np.concatenate([contexts for contexts, _ in (cost.read_track(track) for cost in costs)])
        for root in np.unique(kernel_root[contexts]).tolist():
            name = tree.strings[tree.function[root]] or _LAUNCH_PLACEHOLDER
            roots[name].add(root)
            tracks[name].add(track)
    return [
        Subject(
            name=name,
            kind="kernel",
            device=None,
            tracks=np.array(sorted(tracks[name])),
            model="nvidia",
            remedies=_KERNEL_REMEDIES,
            roots=tree.outermost(sorted(roots[name])),
        )
        for name in roots
    ]
