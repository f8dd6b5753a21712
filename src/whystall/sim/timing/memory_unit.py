"""The way from the load/store pipe through L1 and over the link to L2 and DRAM.

Each stage serves in order and keeps only the time at which it is next free, so an access's whole journey
is known when it issues. The SM has its share of L2's and DRAM's bandwidth. When too much waits for a
stage, the one before it stalls.
"""

from typing import NamedTuple

import numpy as np

from whystall.profile.arrays import Floats, Ints
from whystall.sim.compiled import compiled_part
from whystall.sim.memory.counting import HEADER, PASSES, SECTORS, SOURCE
from whystall.sim.timing.code import Kind
from whystall.sim.timing.sample import STEP_BITS

L1, READS, WRITES, DRAM, LAST_STORE, L1_BUSY, SHARED_BUSY, L2_WORK, HITS, LOOKUPS, L2_READS = range(11)
"""In `state`: when the stages are next free; 1 more than the last access's record, if a store; then sums."""
_WAYS = 8
_LOAD, _STORE, _ATOMIC = int(Kind.LOAD), int(Kind.STORE), int(Kind.ATOMIC)


class Rates(NamedTuple):
    """In cycles."""

    wavefront: float
    line_pass: float
    shared_atomic_pass: float
    read: float
    """Of the link and L2 together, for a sector."""
    packet: float
    """On the way to L2. A store sends one for each line and one for each sector, whole or not."""
    atomic_sector: float
    atomic_turn: float
    dram_read: float
    """For a sector that missed L2."""
    dram_write: float
    """For a sector that is stored."""
    read_backlog: float
    write_backlog: float
    """In sectors, or turns of atomics."""
    dram_backlog: float
    l2_latency: float
    dram_latency: float


class MemoryUnit(NamedTuple):
    rates: Rates
    state: Floats
    tags: Ints
    """L1's, by set and way."""
    used: Floats
    arrival: Floats
    """For each sector of each line, when its data comes. Infinite if it was not asked for."""

    @staticmethod
    def empty(rates: Rates, l1_bytes: int) -> "MemoryUnit":
        # An odd number of sets keeps strides of a power of two from meeting in one.
        shape = (max(l1_bytes // (128 * _WAYS), 1) | 1, _WAYS)
        return MemoryUnit(
            rates, np.zeros(L2_READS + 1), np.full(shape, -1), np.zeros(shape), np.full((*shape, 4), np.inf)
        )


@compiled_part
def serve(
    memory: MemoryUnit, records: Ints, at: int, kind: int, least: float, latency: int, now: int
) -> float:
    """When the access whose record is `at` completes. With -1, one that needs only the pipe."""
    rates, state = memory.rates, memory.state
    passes, sectors = (records[at + PASSES], records[at + SECTORS]) if at >= 0 else (0, 0)
    each = rates.line_pass if sectors else rates.shared_atomic_pass if kind == _ATOMIC else rates.wavefront
    busy = max(least, each * (sectors if sectors and kind == _ATOMIC else passes))
    state[L1] = passed = max(state[L1], now) + busy
    state[L1_BUSY] += busy
    state[SHARED_BUSY] += 0 if sectors else busy
    unit = max(rates.atomic_turn * (kind == _ATOMIC), rates.packet)
    done = passed + latency * (kind != _STORE)
    # L1 merges a store with the access just before it, if that was its warp's store to the same sectors.
    is_merged = kind == _STORE and sectors > 0 and _is_repeat(records, at, int(state[LAST_STORE]) - 1)
    state[LAST_STORE] = (at + 1) * (kind == _STORE and sectors > 0)
    for n in range(sectors):
        sector, is_missed = records[at + HEADER + n] >> 1, records[at + HEADER + n] & 1
        if kind == _STORE:
            done = _write(memory, passed, 0.0 if is_merged else rates.packet * (1 + passes / sectors))
        elif kind == _LOAD:
            done = max(done, _through_l1(memory, sector, is_missed, passed))
        else:
            turns = max(rates.atomic_turn * passes / sectors, rates.atomic_sector)
            sent = _write(memory, passed, turns) if kind == _ATOMIC else passed
            done = max(done, _fetch(memory, sector, is_missed, passed), sent + rates.l2_latency)
    state[L1] = max(passed, state[READS] - rates.read_backlog, state[WRITES] - rates.write_backlog * unit)
    return done


@compiled_part
def _is_repeat(records: Ints, at: int, earlier: int) -> bool:
    is_same = earlier >= 0 and records[at + SOURCE] >> STEP_BITS == records[earlier + SOURCE] >> STEP_BITS
    for n in range(SECTORS, HEADER + records[at + SECTORS]):
        is_same = is_same and records[at + n] == records[earlier + n]
    return is_same


@compiled_part
def _through_l1(memory: MemoryUnit, sector: int, is_missed: int, now: float) -> float:
    line, tags = sector >> 2, memory.tags
    row, way = line % len(tags), 0
    while way < _WAYS and tags[row, way] != line:
        way += 1
    if way == _WAYS:
        way = 0
        for other in range(_WAYS):
            way = other if memory.used[row, other] < memory.used[row, way] else way
        tags[row, way] = line
        for part in range(4):
            memory.arrival[row, way, part] = np.inf
    memory.used[row, way] = now
    memory.state[LOOKUPS] += 1
    if memory.arrival[row, way, sector & 3] == np.inf:
        memory.arrival[row, way, sector & 3] = _fetch(memory, sector, is_missed, now)
    else:
        memory.state[HITS] += 1
    return float(memory.arrival[row, way, sector & 3])


@compiled_part
def _fetch(memory: MemoryUnit, sector: int, is_missed: int, now: float) -> float:
    """Reads pass the writes that wait, and hold them up."""
    rates, state = memory.rates, memory.state
    state[READS] = max(state[READS], now, state[DRAM] - rates.dram_backlog) + rates.read
    state[WRITES] = max(state[WRITES], now) + rates.read
    state[L2_WORK] += rates.read
    state[L2_READS] += 1
    if not is_missed:
        return float(state[READS] + rates.l2_latency)
    state[DRAM] = max(state[DRAM], state[READS]) + rates.dram_read
    # DRAM's channels and banks have queues of their own, so some lines wait far longer than others.
    luck = 0.25 + 1.5 * ((sector >> 2) * 0x9E3779B1 >> 16 & 0xFFFF) / 0x10000
    return float(state[READS] + luck * (state[DRAM] - state[READS]) + rates.dram_latency)


@compiled_part
def _write(memory: MemoryUnit, now: float, cycles: float) -> float:
    rates, state = memory.rates, memory.state
    state[WRITES] = max(state[WRITES], now, state[DRAM] - rates.dram_backlog) + cycles
    state[DRAM] = max(state[DRAM], now) + rates.dram_write
    state[L2_WORK] += cycles
    return float(state[WRITES])
