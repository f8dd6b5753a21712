"""Extends what the sampled SM did to the figures of the whole launch."""

import re
from collections import defaultdict

import numpy as np

from whystall.hardware.gpu import Gpu
from whystall.hardware.opcodes import unit_of
from whystall.profile.arrays import Floats, sum_by
from whystall.sim.figures import Figures
from whystall.sim.memory import l2
from whystall.sim.stream import WARP
from whystall.sim.timing import memory_unit
from whystall.sim.timing.code import Pipe
from whystall.sim.timing.model import Timed, dram_cycles
from whystall.sim.timing.streams import Streamer
from whystall.symbols.names import is_math_routine

_INTERVALS = 24
# A recipe with a special function and so many instructions is a routine for a division or a root.
_SHORTEST_ROUTINE = 7
_ARITHMETIC = re.compile(r"(?:@\S+\s+)?(?:(fma|mad)|add|sub|mul)\S*\.f(32|64)\s")
_PIPES = {pipe: pipe.name.lower().removeprefix("small_") for pipe in Pipe if pipe}


def add_timing(figures: Figures, timed: Timed, gpu: Gpu) -> None:
    ledger, scale, cycles = timed.ledger, timed.scale, timed.cycles
    sm_cycles, stalls = gpu.sm_count * cycles, ledger.stalls()
    # Where DRAM's floor makes the launch longer than the sample says, the extra time is a wait for it.
    stretch = max((cycles - timed.start) / timed.running, 1)
    resident = float(ledger.resident_before(np.array([ledger.cycles]))[0])
    waiting = "long_scoreboard" if "long_scoreboard" in stalls else "selected"
    stalls[waiting] = stalls[waiting] * (1 + (stretch - 1) * ledger.warp_cycles / stalls[waiting].sum())
    warp_cycles = ledger.warp_cycles * stretch
    sm_active = ledger.sm_active * min(stretch * scale, timed.sms * (cycles - timed.start) / ledger.cycles)
    active = sm_active * resident / ledger.sm_active
    issues = min(ledger.issues * scale, active)
    figures.modelled |= {f"samples.{reason}": values * scale for reason, values in stalls.items()}
    figures.modelled["latency"], figures.modelled["exposed_latency"] = (
        np.round(each * scale) for each in ledger.latencies()
    )
    figures.blame = ledger.blame()
    figures.totals |= {"seconds": cycles / (1e6 * gpu.clock_mhz), "cycles": round(cycles)}
    completions = np.round(ledger.completions() * scale)
    figures.totals["completed.0"] = max(gpu.sm_count * round(cycles) - completions.sum(), 0)
    figures.totals |= {f"completed.{n}": value for n, value in enumerate(completions.tolist(), 1)}
    figures.facts |= {f"warp_states.{reason}": each.sum() / warp_cycles for reason, each in stalls.items()}
    figures.facts |= {
        "active": active / (gpu.schedulers * sm_cycles),
        "sm_active": sm_active / sm_cycles,
        "issue_active": issues / active,
        "issue_utilization": issues / (gpu.schedulers * sm_cycles),
        "occupancy": min(ledger.warp_cycles / ledger.sm_active * WARP / gpu.threads_per_sm, 1),
    }
    executed = ledger.executions() * scale
    _add_pipes(figures, timed.streamer, executed, gpu, sm_active)
    _add_instructions(figures, timed.streamer, executed)
    _add_memory(figures, timed, gpu, sm_active)
    _add_timeline(figures, timed, gpu, active, issues)
    _add_roofline(figures, gpu)


def _add_pipes(figures: Figures, streamer: Streamer, executed: Floats, gpu: Gpu, sm_active: float) -> None:
    busy = dict.fromkeys(_PIPES.values(), 0.0)
    for how, times, cycles in zip(streamer.behaviours, executed, streamer.code.cycles, strict=True):
        if how.pipe:
            busy[_PIPES[how.pipe]] += times * cycles / how.pipe.copies(gpu)
    pipes = {name: min(cycles / sm_active, 1) for name, cycles in busy.items()}
    figures.facts |= {f"pipe_utilization.{name}": value for name, value in pipes.items()}
    busiest = max(pipes.values()) * figures.facts["sm_active"]
    figures.facts["compute_utilization"] = max(figures.facts["issue_utilization"], busiest)


def _add_instructions(figures: Figures, streamer: Streamer, executed: Floats) -> None:
    """What only the lowered code shows."""
    mix = defaultdict[str, float](float)
    for each, times in zip(streamer.instructions, executed, strict=True):
        mix[unit_of(each.opcode)] += times
    figures.totals |= {f"instruction_mix.{unit}": round(times) for unit, times in mix.items() if times}
    operation, size = streamer.operation_of, len(figures.operations)
    opcodes = np.array([each.opcode for each in streamer.instructions], str)
    lengths, specials = (
        np.bincount(operation, opcodes != "", size),
        np.bincount(operation, opcodes == "MUFU", size),
    )
    is_called = [any(is_math_routine(frame.function) for frame in each.stack) for each in figures.operations]
    is_routine = ((lengths >= _SHORTEST_ROUTINE) & (specials > 0)) | is_called
    figures.modelled["routine_instructions"] = sum_by(operation, executed, size) * is_routine
    # Spills are not in the PTX. Each is one word of every lane.
    is_spill = [each.opcode in ("LDL", "STL") and not each.has_accesses for each in streamer.instructions]
    spills = np.round(sum_by(operation, executed * is_spill, size))
    for name, cost in (("local_requests", 1), ("local_sectors", 4)):
        figures.modelled[name] = figures.counted.pop(name) + cost * spills
    figures.facts["code_size"] = float(np.count_nonzero(executed))


def _add_memory(figures: Figures, timed: Timed, gpu: Gpu, sm_active: float) -> None:
    state, rates = timed.memory.state * timed.scale, timed.memory.rates
    misses = figures.modelled["dram_read_bytes"].sum() / l2.SECTOR_BYTES
    moved = figures.modelled["dram_bytes"].sum() / l2.SECTOR_BYTES
    stored = figures.counted["store_sectors"].sum()
    figures.totals |= {
        "l2_load_sectors": state[memory_unit.L2_READS],
        "l2_load_misses": min(misses, state[memory_unit.L2_READS]),
        "l2_sectors": state[memory_unit.L2_READS] + stored,
    }
    l2_peak = timed.cycles * gpu.l2_bytes_per_cycle / l2.SECTOR_BYTES
    figures.facts |= {
        "dram_utilization": moved * dram_cycles(gpu) / timed.cycles,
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
    ledger, running = timed.ledger, timed.cycles - timed.start
    edges = np.unique(np.linspace(0, ledger.cycles, _INTERVALS + 1).round())
    lengths = np.append(timed.start, np.diff(edges) * running / ledger.cycles)
    sums = (ledger.resident_before(edges), *ledger.issued_before(edges - 0.5))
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
        "slots.resident": resident,
        "slots.issued": issued,
        "slots.useful": issued * use,
    }
