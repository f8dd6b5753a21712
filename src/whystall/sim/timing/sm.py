"""One SM, cycle by cycle. It only moves instructions, and notes when; ledger.py makes figures of that.

An instruction's life, and the column of `Log` that marks the end of each stage:

    previous   its gap, or a     its operands   room in its   its scheduler's   its pipe and
    issued ──▶ barrier      ──▶  arrive    ──▶  queue    ──▶  choice       ──▶  latency
               unblocked         ready          throttled     issued            done

Each scheduler issues at most one in a cycle, from the warp that has been ready longest.
"""

from typing import NamedTuple

import numpy as np

from whystall.profile.arrays import Floats, Ints
from whystall.sim.compiled import compiled, compiled_part
from whystall.sim.timing.code import Code, Kind, Pipe
from whystall.sim.timing.memory_unit import L1, MemoryUnit, serve
from whystall.sim.timing.streams import Streams

NEVER = 1 << 60
_FORWARD, _BARRIER, _LOAD = int(Kind.FORWARD), int(Kind.BARRIER), int(Kind.LOAD)
_FIRST_SHARED_PIPE = int(Pipe.SMALL_FP64)
OCCUPANT, ROW, WAKES, IS_AT_BARRIER = range(4)
"""The rows of `Warps.slots`."""


class Warps(NamedTuple):
    """The resident warps. Slot n belongs to scheduler n % schedulers, and a block's slots lie together."""

    slots: Ints
    ready: Ints
    producer: Ints
    """The scoreboard: for each slot and register, when it is written, and by which row."""
    block_warps: int
    block_start: int
    next_warp: Ints
    """The first of the next block to start, in an array so that it can change."""


class Pipes(NamedTuple):
    free: Floats
    """By scheduler and pipe, when it can take the next instruction."""
    queues: Floats
    """By scheduler and queue, a ring of the times at which its last instructions leave it."""
    heads: Ints
    depths: Ints


class Log(NamedTuple):
    """For each row. One that only forwards is never issued."""

    unblocked: Ints
    ready: Ints
    producer: Ints
    """The row whose result came last, or -1."""
    throttled: Ints
    """Cycles."""
    issued: Ints
    done: Ints
    started: Ints
    slot: Ints
    """These two for each warp."""


@compiled
def run(
    code: Code, streams: Streams, warps: Warps, pipes: Pipes, memory: MemoryUnit, log: Log, wakes: Ints
) -> None:
    """`wakes` has a place for each scheduler: the first cycle in which it may find something to issue."""
    # From a literal 0, Numba would compile every stage a second time, for that constant.
    slots, schedulers, now = warps.slots, len(wakes), wakes[0]
    for first in range(0, slots.shape[1], warps.block_warps):
        _settle(code, streams, warps, log, first, now)
    while now < NEVER:
        for scheduler in range(schedulers):
            if wakes[scheduler] > now:
                continue
            slot, wakes[scheduler] = _choose(code, streams, slots, pipes, log, scheduler, schedulers, now)
            if slot < 0:
                continue
            instruction = streams.instruction[slots[ROW, slot]]
            _issue(code, streams, warps, pipes, memory, log, slot, scheduler, now)
            slots[ROW, slot] += 1
            if code.kind[instruction] == _BARRIER:
                slots[WAKES, slot], slots[IS_AT_BARRIER, slot] = NEVER, code.gap[instruction]
            else:
                _prepare(code, streams, warps, log, slot, now + code.gap[instruction])
            first = slot - slot % warps.block_warps
            if slots[WAKES, slot] == NEVER and _settle(code, streams, warps, log, first, now):
                for other in range(schedulers):
                    wakes[other] = min(wakes[other], now + 1)
            wakes[scheduler] = min(wakes[scheduler], slots[WAKES, slot])
        earliest = NEVER
        for wake in wakes:
            earliest = min(earliest, wake)
        now = max(now + 1, earliest)


@compiled_part
def _choose(
    code: Code,
    streams: Streams,
    slots: Ints,
    pipes: Pipes,
    log: Log,
    scheduler: int,
    schedulers: int,
    now: int,
) -> tuple[int, int]:
    """The slot to issue from, or -1; and when one of the others may be ready."""
    chosen, soonest = -1, NEVER
    for slot in range(scheduler, slots.shape[1], schedulers):
        if slots[WAKES, slot] <= now:
            queue = code.queue[streams.instruction[slots[ROW, slot]]]
            room = int(np.ceil(pipes.queues[scheduler, queue, pipes.heads[scheduler, queue]]))
            if room > now:
                log.throttled[slots[ROW, slot]] += room - now
                slots[WAKES, slot] = room
            elif chosen < 0:
                chosen = slot
                continue
            elif log.ready[slots[ROW, slot]] < log.ready[slots[ROW, chosen]]:
                chosen = slot
        soonest = min(soonest, slots[WAKES, slot])
    return chosen, soonest


@compiled_part
def _issue(
    code: Code,
    streams: Streams,
    warps: Warps,
    pipes: Pipes,
    memory: MemoryUnit,
    log: Log,
    slot: int,
    scheduler: int,
    now: int,
) -> None:
    row = warps.slots[ROW, slot]
    instruction = streams.instruction[row]
    kind, pipe, queue = code.kind[instruction], code.pipe[instruction], code.queue[instruction]
    cycles, latency = code.cycles[instruction], code.latency[instruction]
    if kind >= _LOAD:
        done, first, last = 0.0, streams.first_access[row], streams.last_access[row]
        for access in range(first, max(last, first + 1)):
            at = streams.accesses[access] if access < last else -1
            done = max(done, serve(memory, streams.records, at, kind, cycles, latency, now))
        leaves = memory.state[L1]
    else:
        owner = 0 if pipe >= _FIRST_SHARED_PIPE else scheduler
        start = max(pipes.free[owner, pipe], now)
        pipes.free[owner, pipe] = leaves = start + cycles
        done = max(start + latency, leaves)
    pipes.queues[scheduler, queue, pipes.heads[scheduler, queue]] = leaves
    pipes.heads[scheduler, queue] = (pipes.heads[scheduler, queue] + 1) % pipes.depths[queue]
    log.issued[row], log.done[row] = now, max(int(np.ceil(done)), now + 1)
    for at in range(code.writes[instruction], code.reads[instruction + 1]):
        warps.ready[slot, code.registers[at]], warps.producer[slot, code.registers[at]] = log.done[row], row


@compiled_part
def _prepare(code: Code, streams: Streams, warps: Warps, log: Log, slot: int, unblocked: int) -> None:
    """Finds when the slot's next instruction has its operands. A warp that has none left never wakes."""
    slots = warps.slots
    slots[WAKES, slot], slots[IS_AT_BARRIER, slot] = NEVER, 0
    for row in range(slots[ROW, slot], streams.warp_starts[slots[OCCUPANT, slot] + 1]):
        instruction, ready, producer = streams.instruction[row], 0, -1
        for at in range(code.reads[instruction], code.writes[instruction]):
            if warps.ready[slot, code.registers[at]] > ready:
                ready = warps.ready[slot, code.registers[at]]
                producer = warps.producer[slot, code.registers[at]]
        if code.kind[instruction] != _FORWARD:
            log.unblocked[row], log.ready[row], log.producer[row] = unblocked, max(ready, unblocked), producer
            slots[ROW, slot], slots[WAKES, slot] = row, log.ready[row]
            return
        for at in range(code.writes[instruction], code.reads[instruction + 1]):
            warps.ready[slot, code.registers[at]], warps.producer[slot, code.registers[at]] = ready, producer


@compiled_part
def _settle(code: Code, streams: Streams, warps: Warps, log: Log, first: int, now: int) -> bool:
    """If none of a block's warps can run, ends its barrier, or else starts the next block in its place."""
    slots, block = warps.slots, range(first, first + warps.block_warps)
    for slot in block:
        if slots[WAKES, slot] < NEVER:
            return False
    is_running = False
    for slot in block:
        if slots[IS_AT_BARRIER, slot]:
            _prepare(code, streams, warps, log, slot, now + slots[IS_AT_BARRIER, slot])
            is_running |= slots[WAKES, slot] < NEVER
    while not is_running and warps.next_warp[0] < len(log.started):
        for slot in block:
            warp = warps.next_warp[0] + slot - first
            slots[OCCUPANT, slot], slots[ROW, slot] = warp, streams.warp_starts[warp]
            # The warps of a block are set up one after another.
            log.started[warp] = now + warps.block_start * (warp >= slots.shape[1]) + slot - first
            log.slot[warp] = slot
            for register in range(warps.ready.shape[1]):
                warps.ready[slot, register] = 0
            _prepare(code, streams, warps, log, slot, log.started[warp])
            is_running |= slots[WAKES, slot] < NEVER
        warps.next_warp[0] += warps.block_warps
    return True
