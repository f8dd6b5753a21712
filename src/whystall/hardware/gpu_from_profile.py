"""The GPU that a profile was measured on, as far as the profile tells."""

import math
from typing import Any

import numpy as np

from whystall.errors import InputError
from whystall.hardware.gpu import Gpu, changed, gpu_names, load_gpu
from whystall.profile import Profile
from whystall.profile.arrays import Floats, Ints

_COUNTS = (
    "sm_count",
    "schedulers",
    "threads_per_sm",
    "blocks_per_sm",
    "registers_per_sm",
    "shared_bytes_per_sm",
    "shared_bytes_per_block",
    "shared_bytes_reserved",
    "l2_bytes",
    "memory_bytes",
)

# A clock is cycles over a time from another pass, so a short launch misstates it, and a tiny one more.
_SHORT_SECONDS, _NOISE = 100e-6, 0.15
_TINY_SECONDS, _TINY_NOISE = 10e-6, 0.4


def gpu_of(profile: Profile, origin: str = "the profile") -> Gpu:
    """Our nearest GPU, with all that the profile knows better. Errors call the profile `origin`."""
    device, facts, seconds = _device(profile, origin)
    base = nearest_gpu(facts["compute_capability"])
    found: dict[str, Any] = {name: int(facts[name]) for name in _COUNTS if name in facts}
    found |= {"name": device or base.name, "compute_capability": round(facts["compute_capability"], 1)}
    clock = _clock(facts, seconds) or base.clock_mhz
    found["clock_mhz"] = round(clock)
    found["dram_gb_per_second"] = round(_dram_peak(facts, seconds) or base.dram_gb_per_second, 1)
    # Within a generation, L2 has a slice, and so a port, for each fixed amount of its size.
    scaled = base.l2_bytes_per_cycle * found.get("l2_bytes", base.l2_bytes) / base.l2_bytes
    found["l2_bytes_per_cycle"] = round(facts.get("l2_bytes_per_cycle", scaled))
    shared = found.setdefault("shared_bytes_per_sm", base.shared_bytes_per_sm)
    found["l1_bytes"] = max(base.l1_bytes, shared)
    if "fp64_slowdown" in facts and found["compute_capability"] != base.compute_capability:
        found["lanes"] = {"fp64": base.lanes.fp32 / facts["fp64_slowdown"]}
    # The way beyond L2 takes a fixed time, which is fewer cycles at a lower clock.
    beyond = (base.latencies.dram - base.latencies.l2) * clock / base.clock_mhz
    found["latencies"] = {"dram": base.latencies.l2 + round(beyond)}
    return changed(base, found, origin)


def nearest_gpu(compute_capability: float) -> Gpu:
    """By version, but Blackwell for data centres (10.x) is more like Hopper than like its GeForce cousins."""
    wanted = 9.0 if 10 <= compute_capability < 11 else compute_capability
    return min(map(load_gpu, gpu_names()), key=lambda gpu: abs(gpu.compute_capability - wanted))


def _device(profile: Profile, origin: str) -> tuple[str | None, dict[str, float], float]:
    """The first device's name, its facts, and the time of its longest launch."""
    kernels = [subject for subject in profile.subjects if subject.kind == "kernel"]
    facts: dict[str, float] = {}
    if kernels:
        device = kernels[0].device
        tracks = np.unique(np.concatenate([kernel.tracks for kernel in kernels if kernel.device == device]))
        seconds = _seconds(profile, tracks)
        longest_first = tracks[np.argsort(-seconds, kind="stable")]
        for name, column in profile.tracks.facts.items():
            known = [value for value in column[longest_first].tolist() if 0 <= value < math.inf]
            if known and (known[0] or name == "shared_bytes_reserved"):
                facts[name] = known[0]
    # A details page has the version and perhaps the SMs, but nothing of the memory system.
    if not {"compute_capability", "sm_count", "l2_bytes"} <= facts.keys():
        raise InputError(origin, "it does not describe a GPU. Give a Nsight Compute report or its raw page")
    return device, facts, float(seconds.max())


def _seconds(profile: Profile, tracks: Ints) -> Floats:
    totals = np.zeros(len(profile.tracks))
    for block in profile.values.blocks("seconds", tracks) if "seconds" in profile.metrics else ():
        np.add.at(totals, block.track, block.value)
    return totals[tracks]


def _clock(facts: dict[str, float], seconds: float) -> float | None:
    if "clock_mhz" not in facts:
        return facts.get("rated_clock_mhz")
    # A profiler leaves DRAM near its rated clock, so that one shows how far off a tiny launch is.
    ratio = _dram_ratio(facts)
    return facts["clock_mhz"] / (ratio if seconds < _TINY_SECONDS and 1 - _TINY_NOISE < ratio < 1 else 1)


def _dram_peak(facts: dict[str, float], seconds: float) -> float | None:
    measured, rated = facts.get("dram_gb_per_second"), facts.get("rated_dram_gb_per_second")
    is_noise = seconds < _TINY_SECONDS or (seconds < _SHORT_SECONDS and abs(_dram_ratio(facts) - 1) < _NOISE)
    return (rated or measured) if is_noise else (measured or rated)


def _dram_ratio(facts: dict[str, float]) -> float:
    return facts.get("dram_gb_per_second", math.nan) / facts.get("rated_dram_gb_per_second", math.nan)
