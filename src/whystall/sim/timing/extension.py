"""Extends what the sampled SM did to the figures of the whole launch."""

import re
from collections import defaultdict

import numpy as np

from whystall.hardware.gpu import Gpu
from whystall.hardware.opcodes import unit_of
from whystall.profile.arrays import sum_by
from whystall.sim.figures import Figures
from whystall.sim.memory import l2
from whystall.sim.stream import WARP
from whystall.sim.timing import memory_unit
from whystall.sim.timing.code import Pipe
from whystall.sim.timing.model import Timed, dram_cycles

_INTERVALS = 24
# A recipe with a special function and so many instructions is a routine for a division or a root.
_SHORTEST_ROUTINE = 7
_ARITHMETIC = re.compile(r"(?:@\S+\s+)?(?:(fma|mad)|add|sub|mul)\S*\.f(32|64)\s")
_PIPES = {pipe: pipe.name.lower().removeprefix("small_") for pipe in Pipe if pipe}


def add_timing(figures: Figures, timed: Timed, gpu: Gpu) -> None:
    heard, scale, cycles = timed.listeners, timed.scale, timed.cycles
    sm_cycles, stalls = gpu.sm_count * cycles, heard.stalls()
    # Where DRAM's floor makes the launch longer than the sample says, the extra time is a wait for it.
    stretch = max((cycles - timed.start) / timed.running, 1)
    resident = float(heard.resident_before(np.array([heard.cycles]))[0])
    waiting = "long_scoreboard" if "long_scoreboard" in stalls else "selected"
    stalls[waiting] = stalls[waiting] * (1 + (stretch - 1) * heard.warp_cycles() / stalls[waiting].sum())
    warp_cycles = heard.warp_cycles() * stretch
    sm_active = heard.sm_active() * min(stretch * scale, timed.sms * (cycles - timed.start) / heard.cycles)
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
    _add_roofline(figures, gpu)


def _add_pipes(figures: Figures, timed: Timed, gpu: Gpu, sm_active: float) -> None:
    executed, size = timed.listeners.executions() * timed.scale, len(figures.operations)
    busy, mix = defaultdict[str, float](float), defaultdict[str, float](float)
    for each, how, times, cycles in zip(
        timed.streamer.instructions,
        timed.streamer.behaviours,
        executed,
        timed.streamer.code.cycles,
        strict=True,
    ):
        mix[unit_of(each.opcode)] += times
        if how.pipe:
            busy[_PIPES[how.pipe]] += times * cycles / (1 if how.pipe >= Pipe.SMALL_FP64 else gpu.schedulers)
    pipes = {name: min(busy[name] / sm_active, 1) for name in _PIPES.values()}
    figures.facts |= {f"pipe_utilization.{name}": value for name, value in pipes.items()}
    busiest = max(pipes.values()) * figures.facts["sm_active"]
    figures.facts["compute_utilization"] = max(figures.facts["issue_utilization"], busiest)
    figures.totals |= {f"instruction_mix.{unit}": round(times) for unit, times in mix.items() if times}
    operation = np.array([each.operation for each in timed.streamer.instructions], np.int64)
    opcodes = np.array([each.opcode for each in timed.streamer.instructions], str)
    lengths, specials = (
        np.bincount(operation, weights, size) for weights in (opcodes != "", opcodes == "MUFU")
    )
    is_routine = (lengths >= _SHORTEST_ROUTINE) & (specials > 0)
    figures.modelled["routine_instructions"] = sum_by(operation, executed, size) * is_routine
    # Spills are not in the PTX. Each is one word of every lane.
    is_spill = np.isin(opcodes, ("LDL", "STL")) & [
        not each.has_accesses for each in timed.streamer.instructions
    ]
    for name, cost in (("local_requests", 1), ("local_sectors", 4)):
        figures.modelled[name] = figures.counted.pop(name) + cost * np.round(
            sum_by(operation, executed * is_spill, size)
        )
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


def _add_roofline(figures: Figures, gpu: Gpu) -> None:
    """Counts the PTX's own additions and multiplications, and not those inside a division or a root."""
    found = [_ARITHMETIC.match(operation.text) for operation in figures.operations]
    for bits, lanes in (("32", gpu.lanes.fp32), ("64", gpu.lanes.fp64)):
        each = np.array([(2 if match[1] else 1) if match and match[2] == bits else 0 for match in found])
        if each.any():  # A trace of machine code has none that match, which is not to have none.
            figures.counted[f"fp{bits}_operations"] = figures.counted["thread_instructions"] * each
        figures.facts[f"fp{bits}_peak"] = 2e6 * lanes * gpu.sm_count * gpu.clock_mhz
    figures.facts["dram_gb_per_second"] = gpu.dram_gb_per_second


def _add_timeline(figures: Figures, timed: Timed, gpu: Gpu, active: float, issues: float) -> None:
    """The sampled SM's run, stretched over the launch. The first interval is the launch's own overhead."""
    heard, running = timed.listeners, timed.cycles - timed.start
    edges = np.unique(np.linspace(0, heard.cycles, _INTERVALS + 1).round())
    lengths = np.append(timed.start, np.diff(edges) * running / heard.cycles)
    sums = (heard.resident_before(edges), *heard.issued_before(edges - 0.5))
    resident, issued, lanes = (np.diff(each, prepend=0) for each in sums)
    # The whole grid's lanes are known exactly, so the sample says only how they vary.
    use, sampled = lanes / np.maximum(issued * WARP, 1), lanes.sum() / (issued.sum() * WARP)
    whole = figures.counted["thread_instructions"].sum() / (figures.counted["warp_instructions"].sum() * WARP)
    use = use * whole / sampled if whole < sampled else 1 - (1 - use) * (1 - whole) / (1 - sampled or 1)
    resident = resident * active / resident.sum()
    issued = np.minimum(issued * issues / issued.sum(), resident)
    figures.timeline = {
        "seconds": lengths / (1e6 * gpu.clock_mhz),
        "slots": lengths * gpu.sm_count * gpu.schedulers,
    }
    figures.timeline |= {"slots.resident": resident, "slots.issued": issued, "slots.useful": issued * use}
