"""Turns a launch's counts and timing into the metrics and facts of the profile's vocabulary."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from whystall.hardware.gpu import Gpu
from whystall.hardware.opcodes import unit_of
from whystall.hardware.timing import timing
from whystall.profile.arrays import Floats
from whystall.sim.launch import WARP, Access, Launch, Operation
from whystall.sim.math_routines import in_math_routines
from whystall.sim.observer import Observation
from whystall.sim.observer.log import SECTOR_BYTES
from whystall.sim.pointer_origins import excess_by_argument
from whystall.sim.timing import Timing
from whystall.sim.timing.behaviour import Pipe
from whystall.sim.timing.changes import GridCounts
from whystall.sim.timing.products import multiply_adds_per_thread, product_types
from whystall.sim.timing.sm_run import SmRun
from whystall.sim.timing.workload import Totals, dram_cycles

_INTERVALS = 24
# A streaming launch keeps DRAM this busy.
_STREAMING = 0.7
# A store that touches this many times its ideal sectors fills few of them.
_PARTLY_WRITTEN = 1.5
# A recipe with a special function and at least this many instructions computes a division or a root.
_SHORTEST_ROUTINE = 7
_OPERATIONS = {"add": 1, "sub": 1, "mul": 1, "fma": 2, "mad": 2}
_ELEMENTS: dict[str, dict[tuple[str, ...], int]] = {
    "fp16": {("f16",): 1, ("f16x2",): 2},
    "fp32": {("f32",): 1, ("f32x2",): 2, ("f32", "f16"): 1, ("f32", "bf16"): 1},
    "fp64": {("f64",): 1},
}
_PIPES = {
    pipe: pipe.name.lower().removeprefix("small_")
    for pipe in Pipe
    if pipe not in (Pipe.NONE, Pipe.TENSOR_MEMORY)
}
_COUNTED_AS_IS = (
    "global_sectors_ideal",
    "narrow_loads",
    "local_requests",
    "local_sectors",
    "texture_sectors",
    "shared_requests",
    "shared_wavefronts",
    "shared_wavefronts_ideal",
)


@dataclass(eq=False)
class Figures:
    launch: Launch
    operations: Sequence[Operation]
    counted: dict[str, Floats]
    """The metrics that were counted exactly, by operation."""
    modelled: dict[str, Floats]
    """The metrics that come from a model, by operation."""
    totals: dict[str, float] = field(default_factory=dict)
    """The modelled metrics that belong to no operation."""
    facts: dict[str, float] = field(default_factory=dict)
    blame: list[tuple[int, str, int, float]] = field(default_factory=list)
    timeline: dict[str, Floats] = field(default_factory=dict)
    """The values for each interval of time. The entry `seconds` has the intervals' lengths."""

    def dram_sectors(self, metric: str) -> float:
        return float(self.modelled[metric].sum() / SECTOR_BYTES)


def counted_figures(observed: Observation, operations: Sequence[Operation], gpu: Gpu) -> Figures:
    """Return the launch's counts, scaled up for any blocks that were not run."""
    launch, table = observed.launch, observed.counts
    requests, sectors = table["global_requests"], table["global_sectors"]
    reached = np.cumsum(table["threads_begun"])
    counts = {
        "warp_instructions": observed.warp_instructions,
        "thread_instructions": reached - table["threads_guarded_off"],
        "global_requests": requests.sum(axis=1),
        "global_sectors": sectors.sum(axis=1),
        "atomic_requests": requests[:, Access.ATOMIC],
    }
    for access in (Access.LOAD, Access.STORE):
        counts |= {
            f"{access.name.lower()}_requests": requests[:, access],
            f"{access.name.lower()}_sectors": sectors[:, access],
        }
    counts |= {name: table[name] for name in _COUNTED_AS_IS}
    by_argument = excess_by_argument(operations, counts["global_sectors"] - counts["global_sectors_ideal"])
    counts |= {f"excess_by_argument.{number}": excess for number, excess in by_argument.items()}
    if any(is_bulk := [each.opcode == "cp" and "bulk" in each.modifiers for each in operations]):
        counts["bulk_load_sectors"] = sectors[:, Access.LOAD] * is_bulk
    # A trace of machine code has only the lanes whose predicate is true.
    if operations[0].opcode:
        counts |= {"threads_reached": reached, "divergent_branches": table["divergent_branches"]}
    if table["multiply_adds"].any():
        counts["tensor_operations"] = 2 * table["multiply_adds"]
    scale = launch.blocks / observed.blocks
    reads = table["dram_read_sectors"] * scale
    if scale > 1 and observed.reachable_bytes:
        reads = _with_sharing(reads, observed, gpu)
    # Of the sectors that are still dirty at the end, only those beyond what L2 may keep count as written.
    dirty, evicted = table["dirty_sectors"] * scale, table["dram_write_sectors"] * scale
    may_stay = timing().dirty_part * gpu.l2_bytes / gpu.l2_copies / SECTOR_BYTES
    if gpu.fills_partial_writes:
        is_partial = sectors[:, Access.STORE] > _PARTLY_WRITTEN * table["global_sectors_ideal"]
        reads = np.maximum(reads, is_partial * (evicted + dirty * (not observed.has_warm_caches)))
    if observed.has_warm_caches:
        # What stays displaces as much that the launch before left, unless all fits.
        may_stay = 0 if evicted.any() else math.inf
    flushed = dirty * max(1 - may_stay / max(dirty.sum(), 1), 0)
    traffic = {
        "dram_read_bytes": reads,
        "dram_bytes": reads + evicted + flushed,
        "written_bytes": evicted + dirty,
    }
    counted = {name: np.round(values * scale) for name, values in counts.items()}
    modelled = {name: np.round(each) * SECTOR_BYTES for name, each in traffic.items()}
    return Figures(launch, operations, counted, modelled)


def _with_sharing(reads: Floats, observed: Observation, gpu: Gpu) -> Floats:
    """Guess DRAM's reads if only some blocks ran, which were too far apart to share data as a wave does.

    What fits L2 is read once. Otherwise the blocks of a wave are taken for tiles, whose data grows with the
    root of their number. Scattered accesses share nothing, and no guess is below the memory that was touched.
    """
    launch, counts, reachable = (
        observed.launch,
        observed.counts,
        (observed.reachable_bytes or 0) / SECTOR_BYTES,
    )
    once = min(reachable / max(reads.sum(), 1), 1)
    if reachable * SECTOR_BYTES <= gpu.l2_bytes / gpu.l2_copies:
        return reads * once
    resident = gpu.resident_blocks(launch.block_threads, launch.registers, launch.shared_bytes)
    wave = min(min(resident.values()) * gpu.sm_count, launch.blocks)
    is_scattered = counts["global_sectors"].sum(axis=1) > 2 * counts["global_sectors_ideal"]
    return np.where(is_scattered, reads, reads * max(once, min(2 / math.sqrt(wave), 1)))


def timed_figures(counted: Figures, timed: Timing, limits: Mapping[str, int], gpu: Gpu) -> Figures:
    """Add the figures of timing, extrapolated from the sampled SM to the whole launch.

    `limits` has the number of blocks that each resource lets an SM hold.
    """
    figures = replace(
        counted, counted=dict(counted.counted), modelled=dict(counted.modelled), totals={}, facts={}, blame=[]
    )
    run, scale, cycles = timed.run, timed.scale, timed.cycles
    # If DRAM's bandwidth makes the launch longer than the sample says, the extra time is a wait for memory.
    stretch = max((cycles - timed.start_cycles) / timed.running_cycles, 1)
    sm_active = run.active_cycles * min(
        stretch * scale, timed.sms * (cycles - timed.start_cycles) / run.cycles
    )
    warps = run.warp_cycles / run.active_cycles
    executed = np.sum(
        [each.totals["issues"] * weights[run.code.operation_of] for each, weights in timed.weighted_runs],
        axis=0,
    )
    if timed.spread:
        dispatch = timed.spread.dispatch
        sm_active = stretch * float(dispatch.sm_ends.sum())
        warps = (
            figures.launch.block_warps
            * run.living_part(figures.launch.block_warps)
            * dispatch.block_cycles
            / dispatch.sm_ends.sum()
        )
        evenly = timed.start_cycles + max(dispatch.even_cycles, timed.dram_bound)
        figures.facts |= {
            "longest_block": timed.spread.longest_block,
            "lost_to_long_blocks": 1 - evenly / cycles,
        }
    else:
        figures.facts["lost_to_long_blocks"] = 0
    active = sm_active * float(run.resident_before(np.array([run.cycles]))[0]) / run.active_cycles
    issues = min(float(executed.sum()), active)
    slots = gpu.schedulers * gpu.sm_count * cycles
    figures.totals |= {"seconds": cycles / (1e6 * gpu.clock_mhz), "cycles": round(cycles)}
    figures.facts |= {
        "active": active / slots,
        "sm_active": sm_active / (gpu.sm_count * cycles),
        "issue_active": issues / active,
        "issue_utilization": issues / slots,
        "occupancy": min(warps * WARP / gpu.threads_per_sm, 1),
    }
    _add_launch(figures, limits, gpu)
    _add_stalls(figures, timed, stretch, issues, gpu)
    _add_pipes(figures, run, executed, sm_active, gpu)
    _add_instructions(figures, run, executed)
    _add_memory(figures, timed, sm_active, gpu)
    _add_timeline(figures, timed, active, issues, gpu)
    _add_roofline(figures, gpu)
    _add_range(figures)
    return figures


def utilizations(timed: Timing, totals: Totals, gpu: Gpu) -> dict[str, float]:
    """Give each resource's use as a part of its peak, for a what-if, which has no other figures."""
    run, code = timed.run, timed.run.code.table
    per_sm_cycle = timed.scale / (gpu.sm_count * timed.cycles)
    by_pipe = np.bincount(code["pipe"], run.totals["issues"] * code["cycles"], len(Pipe))
    compute = max(
        run.issues / gpu.schedulers,
        *(by_pipe[pipe] / pipe.copies(gpu) for pipe in _PIPES if pipe is not Pipe.LOAD_STORE),
    )
    parts = {
        "dram": (totals.dram_read_sectors + totals.dram_write_sectors) * dram_cycles(gpu) / timed.cycles,
        "l2": _l2_utilization(timed, gpu),
        "l1": run.l1_busy * per_sm_cycle,
        "compute": compute * per_sm_cycle,
    }
    return {resource: min(float(part), 1) for resource, part in parts.items()}


def grid_counts(figures: Figures) -> GridCounts:
    counted, reads = figures.counted, figures.modelled["dram_read_bytes"]
    return GridCounts(
        sectors=counted["global_sectors"],
        ideal_sectors=counted["global_sectors_ideal"],
        wavefronts=counted["shared_wavefronts"],
        ideal_wavefronts=counted["shared_wavefronts_ideal"],
        dram_read_sectors=reads / SECTOR_BYTES,
        dram_write_sectors=(figures.modelled["dram_bytes"] - reads) / SECTOR_BYTES,
        is_store=counted["store_requests"] > 0,
        is_routine=figures.modelled["routine_instructions"] > 0,
    )


def _l2_utilization(timed: Timing, gpu: Gpu) -> float:
    peak = timed.cycles * gpu.l2_bytes_per_cycle / SECTOR_BYTES
    return min(timed.run.memory.l2_work * timed.scale / timed.run.rates.read / peak, 1)


def _add_range(figures: Figures) -> None:
    """What a launch's start costs beyond the model does not grow with its length, so it is added."""
    kind = "streaming" if figures.facts["dram_utilization"] >= _STREAMING else "other"
    seconds, (low, high) = figures.totals["seconds"], timing().ranges[kind]
    slow_start = timing().slow_start_microseconds / 1e6
    figures.totals |= {"low_seconds": low * seconds, "high_seconds": high * seconds + slow_start}


def _add_launch(figures: Figures, limits: Mapping[str, int], gpu: Gpu) -> None:
    launch = figures.launch
    resident = min(limits.values())
    figures.facts |= {f"blocks_by_{resource}": blocks for resource, blocks in limits.items()} | {
        "blocks": launch.blocks,
        "block_threads": launch.block_threads,
        "registers": launch.registers,
        "block_shared_bytes": launch.shared_bytes,
        "shared_bytes_per_sm": gpu.shared_bytes_per_sm,
        "shared_bytes_reserved": gpu.shared_bytes_reserved,
        "waves": launch.blocks / (resident * gpu.sm_count),
        "occupancy_possible": min(resident * launch.block_warps * WARP / gpu.threads_per_sm, 1),
        "sm_count": gpu.sm_count,
        "compute_capability": gpu.compute_capability,
        "fp64_slowdown": gpu.lanes.fp32 / gpu.lanes.fp64,
        "l1_latency": gpu.latencies.l1,
        "l2_latency": gpu.latencies.l2,
        "dram_latency": gpu.latencies.dram,
    }


def _add_stalls(figures: Figures, timed: Timing, stretch: float, issues: float, gpu: Gpu) -> None:
    run = timed.run
    stalls = defaultdict[str, Floats](lambda: np.zeros(len(figures.operations)))
    for each, weights in timed.weighted_runs:
        for reason, cycles in each.stalls().items():
            stalls[reason] += cycles * weights
        for name in ("latency", "exposed_latency"):
            lane_cycles = np.round(each.by_operation(each.totals[name]) * weights)
            figures.modelled[name] = figures.modelled.get(name, 0) + lane_cycles
        figures.blame += [
            (waiter, reason, producer, waited * weights[waiter])
            for waiter, reason, producer, waited in each.blame
            if weights[waiter]
        ]
    warp_cycles = sum(each.sum() for each in stalls.values())
    waiting = "long_scoreboard" if np.any(stalls.get("long_scoreboard", 0)) else "selected"
    stalls[waiting] *= 1 + (stretch - 1) * warp_cycles / stalls[waiting].sum()
    figures.modelled |= {f"samples.{reason}": values for reason, values in stalls.items()}
    figures.facts |= {
        f"warp_states.{reason}": each.sum() / (warp_cycles * stretch) for reason, each in stalls.items()
    }
    completions = np.round(run.completions * issues / run.issues)
    figures.totals["completed.0"] = max(gpu.sm_count * round(timed.cycles) - completions.sum(), 0)
    figures.totals |= {f"completed.{n}": value for n, value in enumerate(completions.tolist(), 1)}


def _add_pipes(figures: Figures, run: SmRun, executed: Floats, sm_active: float, gpu: Gpu) -> None:
    code = run.code.table
    busy = dict.fromkeys(_PIPES.values(), 0.0)
    by_pipe = np.bincount(code["pipe"], executed * code["cycles"], len(Pipe))
    for pipe, name in _PIPES.items():
        busy[name] += by_pipe[pipe] / pipe.copies(gpu)
    busy["tensor"] += run.tensor.multiplying * executed.sum() / max(run.issues, 1)
    pipes = {name: min(cycles / sm_active, 1) for name, cycles in busy.items()}
    figures.facts |= {f"pipe_utilization.{name}": value for name, value in pipes.items()}
    busiest = max(pipes.values()) * figures.facts["sm_active"]
    figures.facts["compute_utilization"] = max(figures.facts["issue_utilization"], busiest)


def _add_instructions(figures: Figures, run: SmRun, executed: Floats) -> None:
    """Add what only the lowered code shows."""
    instructions = run.code.instructions
    mix = defaultdict[str, float](float)
    for each, times in zip(instructions, executed.tolist(), strict=True):
        mix[unit_of(each.opcode)] += times
    figures.totals |= {f"instruction_mix.{unit}": round(times) for unit, times in mix.items() if times}
    opcodes = np.array([each.opcode for each in instructions], str)
    has_special_function = run.by_operation(opcodes == "MUFU") > 0
    is_long = has_special_function & (run.by_operation(opcodes != "") >= _SHORTEST_ROUTINE)
    is_routine = is_long | in_math_routines(figures.operations)
    figures.modelled["routine_instructions"] = run.by_operation(executed) * is_routine
    # Spills are not in the PTX. Each moves one word for every lane, which is four sectors.
    is_spill = [each.opcode in ("LDL", "STL") and not each.has_accesses for each in instructions]
    spills = np.round(run.by_operation(executed * is_spill))
    for name, cost in (("local_requests", 1), ("local_sectors", 4)):
        figures.modelled[name] = figures.counted.pop(name) + cost * spills
    figures.facts["code_size"] = float(np.count_nonzero(executed))


def _add_memory(figures: Figures, timed: Timing, sm_active: float, gpu: Gpu) -> None:
    memory, scale = timed.run.memory, timed.scale
    figures.totals |= {
        "l2_load_sectors": memory.l2_reads * scale,
        "l2_load_misses": min(figures.dram_sectors("dram_read_bytes"), memory.l2_reads * scale),
        "l2_sectors": memory.l2_reads * scale + figures.counted["store_sectors"].sum(),
    }
    figures.facts |= {
        "dram_utilization": figures.dram_sectors("dram_bytes") * dram_cycles(gpu) / timed.cycles,
        "l2_utilization": _l2_utilization(timed, gpu),
        "l1_utilization": min(timed.run.l1_busy * scale / sm_active, 1),
        "shared_utilization": min(memory.shared_busy * scale / (gpu.sm_count * timed.cycles), 1),
    }
    if memory.l1_lookups:
        figures.facts["l1_load_hit_rate"] = memory.l1_hits / memory.l1_lookups


def _add_roofline(figures: Figures, gpu: Gpu) -> None:
    """Count the PTX's own additions and multiplications, and not those inside a division or a root."""
    operations = figures.operations
    per_second = 2e6 * gpu.sm_count * gpu.clock_mhz
    # A lane of the FP16 pipe works on a pair.
    for precision, lanes in (
        ("fp16", 2 * gpu.lanes.fp16),
        ("fp32", gpu.lanes.fp32),
        ("fp64", gpu.lanes.fp64),
    ):
        elements = _ELEMENTS[precision]
        each = np.array([_OPERATIONS.get(op.opcode, 0) * elements.get(op.types, 0) for op in operations])
        # No instruction of a machine-code trace matches, so its count is unknown, and not zero.
        if each.any():
            figures.counted[f"{precision}_operations"] = figures.counted["thread_instructions"] * each
        figures.facts[f"{precision}_peak"] = lanes * per_second
    by_rate = defaultdict[float, Floats](lambda: np.zeros(len(operations)))
    for n, operation in enumerate(operations):
        threads = figures.counted["thread_instructions"][n]
        if operation.recipe in (("HMMA",), ("HGMMA",), ("UTCHMMA",)) and operation.opcode and threads:
            is_shaped = bool(operation.matrix_shape)
            work = (
                2 * multiply_adds_per_thread(operation) * threads
                if is_shaped
                else figures.counted["tensor_operations"][n]
            )
            by_rate[gpu.tensor_rate(*product_types(operation))][n] = work
    if by_rate:
        busiest = max(by_rate, key=lambda rate: by_rate[rate].sum() / rate)
        figures.counted["tensor_operations"] = by_rate[busiest]
        figures.facts["tensor_peak"] = busiest * per_second
    figures.facts["dram_gb_per_second"] = gpu.dram_gb_per_second


def _add_timeline(figures: Figures, timed: Timing, active: float, issues: float, gpu: Gpu) -> None:
    """Stretch the sampled SM's run over the launch. The first interval is the launch's own overhead."""
    run = timed.run
    running = timed.cycles - timed.start_cycles
    edges = np.unique(np.linspace(0, run.cycles, _INTERVALS + 1).round())
    lengths = np.append(timed.start_cycles, np.diff(edges) * running / run.cycles)
    sums = (run.resident_before(edges), *run.issued_before(edges))
    resident, issued, lanes = (np.diff(each, prepend=0) for each in sums)
    # The grid's share of active lanes is known exactly, so the sample supplies only its variation over time.
    use = lanes / np.maximum(issued * WARP, 1)
    sampled = lanes.sum() / (issued.sum() * WARP)
    whole = figures.counted["thread_instructions"].sum() / (figures.counted["warp_instructions"].sum() * WARP)
    use = use * whole / sampled if whole < sampled else 1 - (1 - use) * (1 - whole) / (1 - sampled or 1)
    if timed.spread:
        # The sampled SM knows nothing of the tail, in which the others run dry one by one.
        ends = timed.spread.dispatch.sm_ends
        busy = np.minimum(ends, edges[:, np.newaxis] * ends.max() / run.cycles).sum(axis=1)
        resident = issued = np.diff(busy, prepend=0)
        use = np.full(len(busy), whole)
    resident = resident * active / resident.sum()
    issued = np.minimum(issued * issues / issued.sum(), resident)
    figures.timeline = {
        "seconds": lengths / (1e6 * gpu.clock_mhz),
        "slots": lengths * gpu.sm_count * gpu.schedulers,
        "slots.resident": resident,
        "slots.issued": issued,
        "slots.useful": issued * use,
    }
