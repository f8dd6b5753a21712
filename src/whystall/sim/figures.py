"""A simulated launch in the terms of the vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from whystall.hardware.gpu import Gpu
from whystall.hardware.timing import timing
from whystall.profile.arrays import Floats
from whystall.sim.memory import counting, l2
from whystall.sim.observer import Observer
from whystall.sim.stream import WARP, Access, Launch, Operation, Space


@dataclass
class Figures:
    launch: Launch
    operations: Sequence[Operation]
    counted: dict[str, Floats]
    modelled: dict[str, Floats]
    """These two by operation."""
    totals: dict[str, float] = field(default_factory=dict)
    """Modelled, and with no place."""
    facts: dict[str, float] = field(default_factory=dict)
    blame: list[tuple[int, str, int, float]] = field(default_factory=list)
    timeline: dict[str, Floats] = field(default_factory=dict)
    """`seconds` are the lengths of the intervals."""


def count(observer: Observer, operations: Sequence[Operation], gpu: Gpu) -> Figures:
    """Scaled up for blocks that were not run."""
    launch = observer.launch
    scale = launch.blocks / observer.blocks

    def of(row: int, spaces: Sequence[Space], accesses: Sequence[Access] = tuple(Access)) -> Floats:
        total = np.zeros(len(operations))
        for (space, access), table in observer.tables.items():
            if space in spaces and access in accesses:
                total += table[row]
        return total

    counts = {
        "warp_instructions": np.array(observer.warps, float),
        "thread_instructions": np.array(observer.active, float),
        "narrow_loads": of(counting.NARROW, [Space.GLOBAL]),
        "atomic_requests": of(counting.REQUESTS, [Space.GLOBAL], [Access.ATOMIC]),
        "local_requests": of(counting.REQUESTS, [Space.LOCAL]),
        "local_sectors": of(counting.COST, [Space.LOCAL]),
    }
    if any(observer.reached):
        counts["threads_reached"] = np.array(observer.reached, float)
        counts["divergent_branches"] = np.array(observer.divergent, float)
    for space, name, cost in ((Space.GLOBAL, "global", "sectors"), (Space.SHARED, "shared", "wavefronts")):
        counts[f"{name}_requests"] = of(counting.REQUESTS, [space])
        counts[f"{name}_{cost}"] = of(counting.COST, [space])
        counts[f"{name}_{cost}_ideal"] = of(counting.IDEAL, [space])
    for access in (Access.LOAD, Access.STORE):
        counts[f"{access.name.lower()}_requests"] = of(counting.REQUESTS, [Space.GLOBAL], [access])
        counts[f"{access.name.lower()}_sectors"] = of(counting.COST, [Space.GLOBAL], [access])
    cached = [Space.GLOBAL, Space.LOCAL]
    dirty = l2.dirty_sectors(observer.cache, len(operations)).astype(float)
    may_stay = timing().dirty_part * gpu.l2_bytes / gpu.l2_copies / l2.SECTOR_BYTES
    flushed = dirty * max(1 - may_stay / max(dirty.sum(), 1), 0)
    reads = of(counting.FETCHED, cached) + of(counting.FILLED, cached)
    traffic = {"dram_read_bytes": reads, "dram_bytes": reads + of(counting.WRITTEN_BACK, cached) + flushed}
    counted = {name: np.round(values * scale) for name, values in counts.items()}
    modelled = {name: np.round(sectors * scale) * l2.SECTOR_BYTES for name, sectors in traffic.items()}
    return Figures(launch, operations, counted, modelled)


def add_launch(figures: Figures, gpu: Gpu, limits: dict[str, int]) -> None:
    launch, resident = figures.launch, min(limits.values())
    figures.facts |= {f"blocks_by_{resource}": blocks for resource, blocks in limits.items()} | {
        "blocks": launch.blocks,
        "block_threads": launch.block_threads,
        "registers": launch.registers,
        "waves": launch.blocks / (resident * gpu.sm_count),
        "occupancy_possible": min(resident * launch.block_warps * WARP / gpu.threads_per_sm, 1),
        "sm_count": gpu.sm_count,
        "compute_capability": gpu.compute_capability,
        "fp64_slowdown": gpu.lanes.fp32 / gpu.lanes.fp64,
    }
