"""A simulated launch in the terms of the vocabulary."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from whystall.hardware.gpu import Gpu
from whystall.hardware.opcodes import unit_of
from whystall.hardware.timing import timing
from whystall.profile.arrays import Floats, sum_by
from whystall.sim.memory import counting, l2
from whystall.sim.observer import Observer
from whystall.sim.stream import WARP, Access, Launch, Operation, Space
from whystall.sim.timing import memory_unit
from whystall.sim.timing.code import Pipe
from whystall.sim.timing.model import Timed, dram_cycles

_INTERVALS = 24
# A recipe with a special function and so many instructions is a routine for a division or a root.
_SHORTEST_ROUTINE = 7
_PIPES = {pipe: pipe.name.lower().removeprefix("small_") for pipe in Pipe if pipe}


@dataclass
class Figures:
    launch: Launch
    operations: Sequence[Operation]
    counted: dict[str, Floats] = field(default_factory=dict)
    modelled: dict[str, Floats] = field(default_factory=dict)
    """These two by operation."""
    totals: dict[str, float] = field(default_factory=dict)
    """Modelled, and with no place."""
    facts: dict[str, float] = field(default_factory=dict)
    blame: list[tuple[int, str, int, float]] = field(default_factory=list)
    timeline: dict[str, Floats] = field(default_factory=dict)
    """`seconds` are the lengths of the intervals."""


def count(
    observer: Observer, launch: Launch, operations: Sequence[Operation], gpu: Gpu, scale: float
) -> Figures:
    """`scale` is for blocks that were not run."""

    def of(row: int, spaces: Sequence[Space], accesses: Sequence[Access] = tuple(Access)) -> Floats:
        rows = [
            t[row] for (space, access), t in observer.tables.items() if space in spaces and access in accesses
        ]
        return np.asarray(np.sum([np.zeros(len(operations)), *rows], axis=0))

    counts = {
        "warp_instructions": np.array(observer.warps, float),
        "thread_instructions": np.array(observer.active, float),
        "narrow_loads": of(counting.NARROW, [Space.GLOBAL]),
        "atomic_requests": of(counting.REQUESTS, [Space.GLOBAL], [Access.ATOMIC]),
        "local_requests": of(counting.REQUESTS, [Space.LOCAL]),
        "local_sectors": of(counting.COST, [Space.LOCAL]),
    }
    if any(observer.reached):
        counts |= {"threads_reached": np.array(observer.reached, float)}
        counts |= {"divergent_branches": np.array(observer.divergent, float)}
    for space, cost in ((Space.GLOBAL, "global_sectors"), (Space.SHARED, "shared_wavefronts")):
        names = {
            counting.REQUESTS: f"{space.name.lower()}_requests",
            counting.COST: cost,
            counting.IDEAL: f"{cost}_ideal",
        }
        counts |= {name: of(row, [space]) for row, name in names.items()}
    for access in (Access.LOAD, Access.STORE):
        counts[f"{access.name.lower()}_requests"] = of(counting.REQUESTS, [Space.GLOBAL], [access])
        counts[f"{access.name.lower()}_sectors"] = of(counting.COST, [Space.GLOBAL], [access])
    cached = [Space.GLOBAL, Space.LOCAL]
    dirty = l2.dirty_sectors(observer.cache, len(operations)).astype(float)
    flushed = dirty * max(
        1 - timing().dirty_part * gpu.l2_bytes / gpu.l2_copies / l2.SECTOR_BYTES / max(dirty.sum(), 1), 0
    )
    reads = of(counting.FETCHED, cached) + of(counting.FILLED, cached)
    traffic = {"dram_read_bytes": reads, "dram_bytes": reads + of(counting.WRITTEN_BACK, cached) + flushed}
    figures = Figures(launch, operations, {name: np.round(values * scale) for name, values in counts.items()})
    figures.modelled = {
        name: np.round(sectors * scale) * l2.SECTOR_BYTES for name, sectors in traffic.items()
    }
    return figures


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


def add_timing(figures: Figures, timed: Timed, gpu: Gpu) -> None:
    heard, scale, cycles = timed.listeners, timed.scale, timed.cycles
    sm_cycles, stalls = gpu.sm_count * cycles, heard.stalls()
    # Where DRAM's floor makes the launch longer than the sample says, the extra time is a wait for it.
    stretch = max((cycles - timed.start) / timed.running, 1)
    resident = float(heard.resident_before(np.array([heard.cycles]))[0])
    waiting = "long_scoreboard" if "long_scoreboard" in stalls else "selected"
    stalls[waiting] = stalls[waiting] * (1 + (stretch - 1) * heard.warp_cycles() / stalls[waiting].sum())
    warp_cycles = heard.warp_cycles() * stretch
    sm_active = min(heard.sm_active() * stretch * scale, timed.sms * (cycles - timed.start))
    active = sm_active * resident / heard.sm_active()
    issues = min(heard.issues * scale, active)
    figures.modelled |= {f"samples.{reason}": values * scale for reason, values in stalls.items()}
    figures.modelled["latency"], figures.modelled["exposed_latency"] = (
        np.round(each * scale) for each in heard.latencies()
    )
    figures.blame = heard.blame()
    figures.totals |= {"seconds": cycles / (1e6 * gpu.clock_mhz), "cycles": round(cycles)}
    completions = np.round(heard.completions() * scale)
    figures.totals["completed.0"] = max(gpu.sm_count * round(cycles) - completions.sum(), 0)
    figures.totals |= {f"completed.{n}": value for n, value in enumerate(completions.tolist(), 1)}
    figures.facts |= {
        f"warp_states.{reason}": values.sum() / warp_cycles for reason, values in stalls.items()
    } | {
        "active": active / (gpu.schedulers * sm_cycles),
        "sm_active": sm_active / sm_cycles,
        "issue_active": issues / active,
        "issue_utilization": issues / (gpu.schedulers * sm_cycles),
        "occupancy": min(heard.warp_cycles() / heard.sm_active() * WARP / gpu.threads_per_sm, 1),
    }
    _add_pipes(figures, timed, gpu, sm_active)
    _add_memory(figures, timed, gpu, sm_active)
    _add_timeline(figures, timed, gpu, active, issues)


def _add_pipes(figures: Figures, timed: Timed, gpu: Gpu, sm_active: float) -> None:
    executed, size = timed.listeners.executions() * timed.scale, len(figures.operations)
    busy, mix = defaultdict[str, float](float), defaultdict[str, float](float)
    for each, how, times, cycles in zip(
        timed.instructions, timed.behaviours, executed, timed.code.cycles, strict=True
    ):
        mix[unit_of(each.opcode)] += times
        if how.pipe:
            busy[_PIPES[how.pipe]] += times * cycles / (1 if how.pipe >= Pipe.SMALL_FP64 else gpu.schedulers)
    pipes = {name: min(busy[name] / sm_active, 1) for name in _PIPES.values()}
    figures.facts |= {f"pipe_utilization.{name}": value for name, value in pipes.items()}
    busiest = max(pipes.values()) * figures.facts["sm_active"]
    figures.facts["compute_utilization"] = max(figures.facts["issue_utilization"], busiest)
    figures.totals |= {f"instruction_mix.{unit}": round(times) for unit, times in mix.items() if times}
    operation = np.array([each.operation for each in timed.instructions], np.int64)
    opcodes = np.array([each.opcode for each in timed.instructions], str)
    lengths, specials = (
        np.bincount(operation, weights, size) for weights in (opcodes != "", opcodes == "MUFU")
    )
    is_routine = (lengths >= _SHORTEST_ROUTINE) & (specials > 0)
    figures.modelled["routine_instructions"] = sum_by(operation, executed, size) * is_routine
    figures.facts["code_size"] = float(np.count_nonzero(executed))


def _add_memory(figures: Figures, timed: Timed, gpu: Gpu, sm_active: float) -> None:
    state, rates = timed.memory.state * timed.scale, timed.memory.rates
    stored = figures.counted["store_sectors"].sum()
    figures.totals |= {
        "l2_load_sectors": state[memory_unit.L2_READS],
        "l2_load_misses": min(
            figures.modelled["dram_read_bytes"].sum() / l2.SECTOR_BYTES, state[memory_unit.L2_READS]
        ),
        "l2_sectors": state[memory_unit.L2_READS] + stored,
    }
    l2_peak = timed.cycles * gpu.l2_bytes_per_cycle / l2.SECTOR_BYTES
    figures.facts |= {
        "dram_utilization": figures.modelled["dram_bytes"].sum()
        / l2.SECTOR_BYTES
        * dram_cycles(gpu)
        / timed.cycles,
        "l2_utilization": min(state[memory_unit.L2_WORK] / rates.read / l2_peak, 1),
        "l1_utilization": min(state[memory_unit.L1_BUSY] / sm_active, 1),
        "shared_utilization": min(state[memory_unit.SHARED_BUSY] / (gpu.sm_count * timed.cycles), 1),
    }
    if state[memory_unit.LOOKUPS]:
        figures.facts["l1_load_hit_rate"] = state[memory_unit.HITS] / state[memory_unit.LOOKUPS]


def _add_timeline(figures: Figures, timed: Timed, gpu: Gpu, active: float, issues: float) -> None:
    """The sampled SM's run, stretched over the launch. The first interval is the launch's own overhead."""
    heard, running = timed.listeners, timed.cycles - timed.start
    edges = np.linspace(0, heard.cycles, min(_INTERVALS, heard.cycles) + 1)
    lengths = np.append(timed.start, np.diff(edges) * running / heard.cycles)
    slots = lengths * gpu.sm_count * gpu.schedulers
    (issued, lanes), resident = (
        heard.issued_before(np.ceil(edges) - 0.5),
        heard.resident_before(np.ceil(edges)),
    )
    resident = np.minimum(np.diff(resident, prepend=0) * active / resident[-1], slots)
    each_issue = np.diff(lanes, prepend=0) / np.maximum(np.diff(issued, prepend=0), 1) / WARP
    issued = np.minimum(np.diff(issued, prepend=0) * issues / issued[-1], resident)
    figures.timeline = {"seconds": lengths / (1e6 * gpu.clock_mhz), "slots": slots}
    figures.timeline |= {
        "slots.resident": resident,
        "slots.issued": issued,
        "slots.useful": issued * each_issue,
    }
