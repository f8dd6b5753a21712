"""Judges whether the time changed: of a pair, and of all the kernels of a run together.

A change beyond the noise is `faster` or `slower`. Within the noise, only a small change is `same`:

    before          after    change    noise    verdict
    1.00 s          1.02 s      +2%       3%    same
    1.00 s          1.10 s     +10%       3%    slower
    1.0 and 1.3 s   3.0 s     +161%     287%    unknown, since two runs say little about the noise
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whystall.analysis.diff.results import KernelTotal, NoiseFrom, Verdict
from whystall.analysis.diff.sides import Pair, Side

DEFAULT_NOISE = 0.03
# Repeats within one recording miss what changes between recordings, such as the clock and the temperature.
_MIN_NOISE = 0.01
# The same short kernel differs by this much from one recording to the next.
_JITTER_SECONDS = 2e-6
_MODEL_ERROR = 0.2
# A program that waits for CPUs also shares their caches, and so runs this much slower while it has one.
_SLOWDOWN_BY_NEIGHBOURS = 0.15
# However wide the noise is, no larger change is called the same. The second holds within the jitter.
_MAX_SAME, _MAX_SAME_WITHIN_JITTER = 0.05, 0.25
_MIN_INTERVALS, _MIN_MATCHED_LAUNCHES = 4, 3
# These are Student's t for 95%, from one degree of freedom on.
_STUDENTS_T = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)
# A standard error may come without its number of runs, which is then taken to be five.
_ASSUMED_FREEDOM = 4

_REMEDIES = {"model": "Compare two simulations or two recordings", "load": "Record on an idle machine"}
_GPU_TIME_ONLY = "Kernel times that are summed over threads and ranks do not tell how long the run took."


class Noise(NamedTuple):
    size: float
    """This is the change that chance could make, as a part of the time."""
    origin: NoiseFrom


class Judgement(NamedTuple):
    speedup: float | None
    verdict: Verdict
    unknown_because: str | None = None


_NO_TIME = Judgement(None, "unknown", "A side has no time.")


class _StandardError(NamedTuple):
    size: float
    """This is the standard error of a mean time, as a part of that time."""
    freedom: int
    origin: NoiseFrom


def judge_pair(pair: Pair, noise: Noise) -> Judgement:
    """Compare one launch or run, in cycles if a side has no time."""
    before, after = pair
    if before.seconds and after.seconds:
        is_within_jitter = abs(after.seconds - before.seconds) <= _JITTER_SECONDS
        judgement = _judge(before.seconds / after.seconds, noise, is_within_jitter=is_within_jitter)
    elif before.cycles and after.cycles:
        judgement = _judge(before.cycles / after.cycles, noise, is_within_jitter=False)
    else:
        return _NO_TIME
    if before.result.kind == "kernel":
        # A launch is whole even if the run is not.
        return judgement
    return _allow_for_partial_runs(judgement, before.is_partial, after.is_partial)


def judge_total(
    before: Sequence[Side], after: Sequence[Side], noises: Sequence[tuple[Pair, Noise]]
) -> KernelTotal:
    """Compare the sums of all launches, which also grow with more launches and with new kernels."""
    old, new = (sum(kernel.total_seconds for kernel in kernels) or None for kernels in (before, after))
    old_launches, new_launches = _total_launches(before), _total_launches(after)
    noise = _noise_of_total(noises) or _noise_without_repeats(Pair(before[0], after[0]))
    is_cut = [any(kernel.is_partial for kernel in kernels) for kernels in (before, after)]
    is_same_part = all(is_cut) and _have_same_launches(before, after, [pair for pair, _ in noises])
    is_old_partial, is_new_partial = (False, False) if is_same_part else is_cut
    if any(side.is_in_call_tree for side in (*before, *after)):
        judgement = Judgement(None, "unknown", _GPU_TIME_ONLY)
    elif old and new:
        jitter = _JITTER_SECONDS * min(old_launches or 1, new_launches or 1)
        judgement = _allow_for_partial_runs(
            _judge(old / new, noise, is_within_jitter=abs(new - old) <= jitter),
            is_old_partial or _lacks_times(before),
            is_new_partial or _lacks_times(after),
        )
    elif all(kernel.total_cycles for kernel in (*before, *after)):
        old_cycles, new_cycles = (sum(each.total_cycles for each in kernels) for kernels in (before, after))
        judgement = _judge(old_cycles / new_cycles, noise, is_within_jitter=False)
        judgement = _allow_for_partial_runs(judgement, is_old_partial, is_new_partial)
    else:
        judgement = _NO_TIME
    return KernelTotal(
        seconds_before=old,
        seconds_after=new,
        launches_before=old_launches,
        launches_after=new_launches,
        untimed_launches=sum(int(np.isnan(side.times).sum()) for side in (*before, *after)),
        is_same_part=is_same_part and judgement.speedup is not None,
        speedup=judgement.speedup,
        verdict=judgement.verdict,
        unknown_because=judgement.unknown_because,
        noise=noise.size,
        noise_from=noise.origin,
    )


def estimate_noise(pair: Pair) -> Noise:
    """Give the half-width of a 95% interval of the change, or a default where nothing was repeated."""
    if wait := max(side.profile.wait_for_cpus for side in pair):
        return Noise((1 + _SLOWDOWN_BY_NEIGHBOURS) / (1 - wait) - 1, "load")
    errors = [error for error in map(_standard_error, pair) if error]
    if not errors or any(side.result.basis == "simulated" for side in pair):
        return _noise_without_repeats(pair)
    origin = errors[0].origin
    if len(errors) == 1:
        # The single time on the other side is taken to vary as one repeat does. Intervals are of one run.
        repeats = 1 if origin == "intervals" else errors[0].freedom + 1
        errors.append(_StandardError(errors[0].size * math.sqrt(repeats), 0, origin))
    first, second = errors
    of_difference = _StandardError(
        math.hypot(first.size, second.size), first.freedom + second.freedom, origin
    )
    widths = [_half_width(error) for error in (of_difference, _error_of_matched_launches(pair)) if error]
    return Noise(max(min(widths), _MIN_NOISE), origin)


def _noise_without_repeats(pair: Pair) -> Noise:
    is_simulated = [side.result.basis == "simulated" for side in pair]
    if any(is_simulated):
        return Noise(_MIN_NOISE if all(is_simulated) else _MODEL_ERROR, "model")
    shorter = min(side.seconds or math.inf for side in pair)
    return Noise(max(DEFAULT_NOISE, _JITTER_SECONDS / shorter), "default")


def _judge(speedup: float, noise: Noise, *, is_within_jitter: bool) -> Judgement:
    change = max(speedup, 1 / speedup) - 1
    if change > noise.size:
        return Judgement(speedup, "faster" if speedup > 1 else "slower")
    if change <= (_MAX_SAME_WITHIN_JITTER if is_within_jitter else _MAX_SAME):
        return Judgement(speedup, "same")
    remedy = _REMEDIES.get(noise.origin, "Record more repeats")
    return Judgement(speedup, "unknown", f"The noise is too wide to tell. {remedy}.")


def _have_same_launches(before: Sequence[Side], after: Sequence[Side], pairs: Sequence[Pair]) -> bool:
    """Two runs that failed after the same launches got equally far, which their exit status cannot show."""
    counts = [
        (pair.before.result.launches, pair.after.result.launches) for pair in pairs if pair.before.evidence
    ]
    return len(counts) == len(before) == len(after) and all(old and old == new for old, new in counts)


def _allow_for_partial_runs(judgement: Judgement, is_old_partial: bool, is_new_partial: bool) -> Judgement:
    """A part of a run gives a lower bound, so it tells something only if it outlasts the whole other run."""
    if is_old_partial and is_new_partial:
        return Judgement(None, "unknown", "Both sides have the time of only a part of their runs.")
    if is_old_partial and judgement.verdict != "faster":
        return Judgement(None, "unknown", "The side before has the time of only a part of its run.")
    if is_new_partial and judgement.verdict != "slower":
        return Judgement(None, "unknown", "The side after has the time of only a part of its run.")
    return judgement


def _total_launches(kernels: Sequence[Side]) -> int | None:
    counts = [kernel.result.launches or 0 for kernel in kernels]
    return sum(counts) if all(counts) else None


def _lacks_times(kernels: Sequence[Side]) -> bool:
    return any(kernel.seconds is None for kernel in kernels)


def _noise_of_total(noises: Sequence[tuple[Pair, Noise]]) -> Noise | None:
    """The pairs' noises are averaged by time and do not cancel, since a clock moves all kernels together."""
    weights = [pair.before.total_seconds for pair, _ in noises]
    if not any(weights):
        return None
    _, of_longest = noises[int(np.argmax(weights))]
    return Noise(float(np.average([noise.size for _, noise in noises], weights=weights)), of_longest.origin)


def _half_width(error: _StandardError) -> float:
    if error.freedom <= len(_STUDENTS_T):
        return error.size * _STUDENTS_T[error.freedom - 1]
    # Beyond the table this is within 0.01 of t.
    return error.size * (1.96 + 2.6 / error.freedom)


def _standard_error(side: Side) -> _StandardError | None:
    result = side.result
    if result.seconds_error is not None and result.seconds and len(side.results) == 1:
        return _StandardError(result.seconds_error / result.seconds, _ASSUMED_FREEDOM, "runs")
    return _error_of_repeats(side) or _error_of_intervals(side)


def _error_of_repeats(side: Side) -> _StandardError | None:
    """Only launches of the same shape are repeats of each other."""
    by_shape = defaultdict(list)
    for shape, seconds in zip(side.shapes, side.times.tolist(), strict=False):
        if not math.isnan(seconds):
            by_shape[shape].append(seconds)
    groups = [times for times in by_shape.values() if len(times) > 1]
    if not groups:
        return None
    variance_of_sum = sum(len(times) * np.var(times, ddof=1) for times in groups)
    return _StandardError(
        math.sqrt(variance_of_sum) / (sum(map(sum, groups)) or 1),
        sum(len(times) - 1 for times in groups),
        "launches" if side.result.kind == "kernel" else "runs",
    )


def _error_of_intervals(side: Side) -> _StandardError | None:
    """The retiring share stands for the rate of work in each interval."""
    rates = np.array([rate for interval in side.result.timeline if (rate := interval.shares.get("retiring"))])
    if len(rates) < _MIN_INTERVALS:
        return None
    # The median step between neighbours estimates the deviation without counting a change of phase.
    deviation = 1.05 * np.median(np.abs(np.diff(rates)))
    return _StandardError(
        float(deviation / rates.mean() / math.sqrt(len(rates))), len(rates) - 1, "intervals"
    )


def _error_of_matched_launches(pair: Pair) -> _StandardError | None:
    """Launches that differ in their work, as the rounds of a search do, differ the same way on both sides."""
    old, new = pair.before.times, pair.after.times
    if pair.before.result.kind != "kernel" or len(old) != len(new):
        return None
    is_timed = ~np.isnan(old + new)
    old, new = old[is_timed], new[is_timed]
    if len(old) < _MIN_MATCHED_LAUNCHES:
        return None
    misfit = new / (new.sum() or 1) - old / (old.sum() or 1)
    return _StandardError(float(np.std(misfit, ddof=1) * math.sqrt(len(misfit))), len(misfit) - 1, "launches")
