"""Shuffles, votes and the like, whose members may come to them on different paths.

    if (odd) a = __shfl_xor_sync(~0, x, 1); else b = __shfl_xor_sync(~0, y, 1);

Here the odd lanes get y: a thread waits until its members have reached an instruction of the same kind.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whystall.sim.ptx.arithmetic import applied, by_warp
from whystall.sim.ptx.batch import Activation, Batch, Place
from whystall.sim.ptx.computation import Values, results_and_sources
from whystall.sim.ptx.opcodes import computation
from whystall.sim.ptx.operands import Operands
from whystall.sim.stream import Bits, Lanes
from whystall.symbols.ptx import Instruction


class Exchange:
    def __init__(self, instruction: Instruction, operands: Operands) -> None:
        self.name, self.meaning = instruction.name, computation(instruction)
        results, sources = results_and_sources(instruction)
        self.readers = [operands.reader(*pair) for pair in zip(sources, self.meaning.sources, strict=True)]
        """The last gives the members."""
        self.writers = [operands.writer(result) for result in results]
        self.late_writers = [replace(operands, is_guarded=True).writer(result) for result in results]


class Arrival(NamedTuple):
    place: Place
    """Where they go on."""
    lanes: Lanes
    exchange: Exchange
    call: Activation
    sources: list[Values]


class Exchanges:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self.waiting: list[Arrival] = []

    def arrive(
        self, exchange: Exchange, call: Activation, reached: Lanes, active: Lanes, place: Place
    ) -> Lanes:
        """Gives those that go on at once. Nobody waits for a thread whose predicate is false."""
        sources = [read(call) for read in exchange.readers]
        is_late = _lacks_members(sources[-1], active, self._batch.alive.bits & ~reached.bits)
        if not is_late.any():
            values = applied(exchange.meaning, sources, active)
            for write, value in zip(exchange.writers, values, strict=True):
                write(call, active, value)
            return reached
        late = Lanes(active.bits * is_late)
        self.waiting.append(Arrival(place, late, exchange, call, sources))
        _serve([self.waiting[-1]._replace(lanes=active - late)])
        return reached - late

    def release(self, *, gives_up: bool = False) -> list[tuple[Place, Lanes]]:
        """Much code names members that never come, and gets away with it on a GPU. So it does here."""
        alike = defaultdict(list)
        for each in self.waiting:
            alike[each.exchange.name].append(each)
        self.waiting, released = [], list[tuple[Place, Lanes]]()
        for group in alike.values():
            absent = self._batch.alive.bits & ~np.bitwise_or.reduce([each.lanes.bits for each in group])
            is_late = np.any([_lacks_members(each.sources[-1], each.lanes, absent) for each in group], axis=0)
            going = [each._replace(lanes=Lanes(each.lanes.bits * (~is_late | gives_up))) for each in group]
            _serve(going)
            for each, served in zip(group, going, strict=True):
                if served.lanes:
                    released.append((each.place, served.lanes))
                if staying := each.lanes - served.lanes:
                    self.waiting.append(each._replace(lanes=staying))
        return released


def _lacks_members(members: Values, lanes: Lanes, absent: Bits) -> Values:
    """For each warp."""
    if len(members) == 1 or not absent.any():
        return np.asarray((absent & members[0] != 0) & (lanes.bits != 0))
    lacking = by_warp(members, lanes) & absent[:, np.newaxis] != 0
    return np.asarray((lacking & by_warp(lanes.mask, lanes)).any(axis=1))


def _serve(arrivals: Sequence[Arrival]) -> None:
    present = [each for each in arrivals if each.lanes]
    if not present:
        return
    lanes, sources = present[0].lanes, present[0].sources
    for each in present[1:]:
        lanes |= each.lanes
        sources = [np.where(each.lanes.mask, *pair) for pair in zip(each.sources, sources, strict=True)]
    # One of them may want a shuffle's predicate too.
    meaning = max((each.exchange.meaning for each in present), key=lambda meaning: len(meaning.results))
    values = applied(meaning, sources, lanes)
    for each in present:
        for write, value in zip(each.exchange.late_writers, values, strict=False):
            write(each.call, each.lanes, value)
