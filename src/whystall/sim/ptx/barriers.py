"""Threads that wait at barriers, and when they may go on."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whystall.profile.arrays import Ints, Mask
from whystall.sim.ptx.arithmetic import by_warp
from whystall.sim.ptx.batch import Activation, Batch, Place
from whystall.sim.ptx.computation import UnsupportedError, Values
from whystall.sim.ptx.operands import Operands
from whystall.sim.stream import WARP, Bits, Lanes
from whystall.symbols.ptx import Instruction


class Barrier:
    """bar and barrier: sync, arrive, red and warp.sync."""

    def __init__(self, instruction: Instruction, operands: Operands) -> None:
        modifiers, given = instruction.modifiers, list(instruction.operands)
        if "cluster" in modifiers or not given:
            raise UnsupportedError
        self.instruction = instruction
        self.is_of_warp = "warp" in modifiers
        self.waits = "arrive" not in modifiers
        self.reduction = next((name for name in ("popc", "and", "or") if name in modifiers), None)
        if self.reduction:
            self.write = replace(operands, is_guarded=True).writer(given.pop(0))
            self.vote = operands.reader(given.pop(), "pred")
        self.number = operands.reader(given[0], "u32")
        """For a warp's barrier, its members."""
        self.threads = operands.reader(given[1] if given[1:] else 0, "u32")


class Waiting(NamedTuple):
    place: Place
    """Where they go on."""
    lanes: Lanes
    barrier: Barrier
    call: Activation
    number: int
    threads: int
    """How many must arrive, or 0 for all that have not exited."""
    votes: Values | None


class Barriers:
    def __init__(self, batch: Batch) -> None:
        self._batch, self._blocks = batch, len(batch.blocks)
        self.waiting: list[Waiting] = []
        self._passed = defaultdict[int, Ints](lambda: np.zeros(self._blocks, np.int64))
        """By barrier and block, the threads that arrived without waiting."""

    def arrive(self, barrier: Barrier, call: Activation, lanes: Lanes, place: Place) -> bool:
        """Whether they go on at once."""
        numbers, threads = barrier.number(call), barrier.threads(call)
        if barrier.is_of_warp:
            absent = (self._batch.alive - lanes).bits[:, np.newaxis]
            if not (by_warp(numbers, lanes) & absent)[by_warp(lanes.mask, lanes)].any():
                return True
        elif (
            not barrier.reduction
            and not threads.any()
            and len(numbers) == 1
            and lanes.count == self._batch.alive.count
        ):
            return True
        for number, count, some in _alike(numbers, threads, lanes):
            if barrier.waits:
                votes = barrier.vote(call) if barrier.reduction else None
                self.waiting.append(Waiting(place, some, barrier, call, number, count, votes))
            else:
                self._passed[number] += WARP * self._in_blocks(some.bits != 0)
        return not barrier.waits

    def release(self) -> list[tuple[Place, Lanes]]:
        alike = defaultdict(list)
        for each in self.waiting:
            alike[each.barrier.is_of_warp, each.number].append(each)
        self.waiting, released = [], []
        for (is_of_warp, number), group in alike.items():
            here = np.bitwise_or.reduce([each.lanes.bits for each in group])
            absent = self._batch.alive.bits & ~here
            ready = (
                absent & np.uint32(number) == 0
                if is_of_warp
                else self._ready(number, group[0].threads, here, absent)
            )
            for each in group:
                going = Lanes(each.lanes.bits * ready)
                if going and each.votes is not None:
                    each.barrier.write(each.call, going, self._reduced(each.barrier, group))
                if going:
                    released.append((each.place, going))
                if staying := each.lanes - going:
                    self.waiting.append(each._replace(lanes=staying))
        return released

    def _ready(self, number: int, threads: int, here: Bits, absent: Bits) -> Mask:
        """For each warp. One arrives when all its threads have."""
        is_complete = self._in_blocks(absent != 0) == 0
        if threads:
            arrived = self._passed[number] + WARP * self._in_blocks((here != 0) & (absent == 0))
            is_complete |= arrived >= threads
            self._passed[number] = np.where(
                arrived >= threads, np.maximum(self._passed[number] - threads, 0), self._passed[number]
            )
        return np.asarray(np.repeat(is_complete, len(here) // self._blocks) & (absent == 0))

    def _reduced(self, barrier: Barrier, group: list[Waiting]) -> Values:
        voters = sum(self._in_blocks(each.lanes.mask) for each in group)
        ayes = sum(self._in_blocks(each.lanes.mask & each.votes) for each in group if each.votes is not None)
        results = {"popc": np.uint32(ayes), "and": np.equal(ayes, voters), "or": np.greater(ayes, 0)}
        return np.repeat(results[str(barrier.reduction)], self._batch.spaces.threads // self._blocks)

    def _in_blocks(self, flags: Mask) -> Ints:
        return np.asarray(flags.reshape(self._blocks, -1).sum(axis=1), np.int64)


def _alike(numbers: Values, threads: Values, lanes: Lanes) -> Iterator[tuple[int, int, Lanes]]:
    keys = numbers.astype(np.uint64) << np.uint64(32) | threads
    for key, some in lanes.by_value(keys):
        yield key >> 32, key & 0xFFFFFFFF, some
