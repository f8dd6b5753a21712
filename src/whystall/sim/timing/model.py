"""Times the sampled blocks on one SM, and extends that to the whole launch."""

from typing import NamedTuple

import numpy as np

from whystall.hardware.gpu import Gpu
from whystall.hardware.timing import timing
from whystall.profile.arrays import Ints
from whystall.sim.memory.counting import HEADER, SECTORS
from whystall.sim.memory.l2 import SECTOR_BYTES
from whystall.sim.sizes import ceil_div
from whystall.sim.stream import Launch
from whystall.sim.timing import sm
from whystall.sim.timing.code import GLOBAL_QUEUE, Code, Kind, Pipe, wavefront_cycles
from whystall.sim.timing.ledger import Ledger
from whystall.sim.timing.memory_unit import MemoryUnit, Rates
from whystall.sim.timing.ragged import ranges
from whystall.sim.timing.sample import Sampler
from whystall.sim.timing.streams import Streamer, Streams


class Totals(NamedTuple):
    """Counted over the whole grid."""

    warp_instructions: float
    dram_reads: float
    dram_writes: float
    """Sectors."""
    contention: float
    """The part of the atomics' turns that are on one line."""


class Timed(NamedTuple):
    cycles: float
    """Of the launch."""
    start: float
    """The cycles before its first instruction."""
    running: float
    """Those after it, as the sample has them."""
    scale: float
    """The launch's work over the sample's."""
    sms: int
    """Those that get a block."""
    ledger: Ledger
    memory: MemoryUnit
    streamer: Streamer


def time_launch(
    gpu: Gpu, launch: Launch, resident: int, streamer: Streamer, sampler: Sampler, totals: Totals
) -> Timed:
    streams, code = streamer.streams(sampler), streamer.code
    scale = totals.warp_instructions / max(sum(len(warp.operation) for warp in sampler.warps), 1)
    sms, constants = min(gpu.sm_count, launch.blocks), timing()
    resident = min(resident, len(sampler.warps) // launch.block_warps)
    rates = _rates(gpu, sms, totals, scale, *_traffic(streams, code))
    memory = MemoryUnit.empty(
        rates, gpu.l1_bytes - resident * (launch.shared_bytes + gpu.shared_bytes_reserved)
    )
    log = _run(code, streams, memory, gpu.schedulers, launch.block_warps, resident, streamer.registers)
    ledger = Ledger(streamer, streams, log, gpu.schedulers)
    on_busiest_sm = scale * ceil_div(launch.blocks, gpu.sm_count) / launch.blocks
    running = _extended(ledger.cycles, log.started[:: launch.block_warps], resident, on_busiest_sm)
    least = (totals.dram_reads + totals.dram_writes) * dram_cycles(gpu) / constants.dram_reached
    start = gpu.launch_microseconds * gpu.clock_mhz
    return Timed(start + max(running, least), start, running, scale, sms, ledger, memory, streamer)


def dram_cycles(gpu: Gpu) -> float:
    """For a sector, at the peak."""
    return SECTOR_BYTES * gpu.clock_mhz / (1000 * gpu.dram_gb_per_second)


def _extended(cycles: int, block_starts: Ints, resident: int, factor: float) -> float:
    """For so many times the work. The first and last waves are slower, and there is only one of each."""
    steady_blocks = len(block_starts) - 2 * resident
    if steady_blocks < resident or factor < 1:
        return cycles * factor
    period = (block_starts[-1] - block_starts[2 * resident - 1]) / steady_blocks
    return float(cycles + (factor - 1) * len(block_starts) * period)


def _traffic(streams: Streams, code: Code) -> tuple[int, int]:
    """The sample's sectors that missed L2, and those that it stored."""
    rows, accesses = ranges(streams.first_access, streams.last_access - streams.first_access)
    starts = streams.accesses[accesses]
    sectors, kinds = streams.records[starts + SECTORS], code.kind[streams.instruction[rows]]
    _, entries = ranges(starts + HEADER, sectors)
    return int((streams.records[entries] & 1).sum()), int(sectors[kinds >= Kind.STORE].sum())


def _rates(gpu: Gpu, sms: int, totals: Totals, scale: float, misses: int, stores: int) -> Rates:
    """Which block first touches a sector is chance, so the sample's misses stand for their part of all."""
    constants, wavefront = timing(), wavefront_cycles(gpu)
    l2 = sms * SECTOR_BYTES / (gpu.l2_bytes_per_cycle * constants.l2_reached)
    dram = sms * dram_cycles(gpu) / constants.dram_reached
    read, packet = max(constants.link_read, l2), sms / (gpu.l2_packets_per_cycle * constants.l2_input_reached)
    return Rates(
        wavefront=wavefront,
        line_pass=constants.line_pass * wavefront,
        shared_atomic_pass=constants.shared_atomic_pass * wavefront,
        read=read,
        packet=max(constants.link_write, packet),
        atomic_sector=max(constants.link_write, l2 * constants.atomic_sector),
        atomic_turn=constants.atomic_turn * max(sms * totals.contention, 1),
        dram_read=dram * totals.dram_reads / (scale * max(misses, 1)),
        dram_write=dram * totals.dram_writes / (scale * max(stores, 1)),
        read_backlog=constants.read_backlog * read,
        write_backlog=float(constants.write_backlog),
        dram_backlog=constants.dram_backlog * dram,
        l2_latency=float(gpu.latencies.l2),
        dram_latency=float(gpu.latencies.dram),
    )


def _run(
    code: Code,
    streams: Streams,
    memory: MemoryUnit,
    schedulers: int,
    block_warps: int,
    resident: int,
    registers: int,
) -> sm.Log:
    constants, slots = timing(), np.zeros((4, resident * block_warps), np.int64)
    slots[sm.WAKES] = sm.NEVER
    scoreboard = np.zeros((2, slots.shape[1], registers), np.int64)
    warps = sm.Warps(
        slots, scoreboard[0], scoreboard[1], block_warps, constants.block_start, np.zeros(1, np.int64)
    )
    depths = np.ones(GLOBAL_QUEUE + 1, np.int64)
    depths[[Pipe.SPECIAL, Pipe.SMALL_FP64]] = constants.slow_queue
    depths[[Pipe.LOAD_STORE, GLOBAL_QUEUE]] = constants.shared_queue, constants.global_queue
    shape = (schedulers, len(depths))
    pipes = sm.Pipes(np.zeros(shape), np.zeros((*shape, depths.max())), np.zeros(shape, np.int64), depths)
    log = sm.Log(
        *np.zeros((6, len(streams.instruction)), np.int64),
        *np.zeros((2, len(streams.warp_starts) - 1), np.int64),
    )
    sm.run(code, streams, warps, pipes, memory, log, np.zeros(schedulers, np.int64))
    return log
