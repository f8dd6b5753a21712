"""What a warp's access costs: sectors of global memory, and wavefronts of shared memory."""

from typing import NamedTuple

import numpy as np

from whystall.profile.arrays import Floats, Ints
from whystall.sim.compiled import compiled, compiled_part
from whystall.sim.memory import l2
from whystall.sim.stream import WARP, Access, Bits

REQUESTS, COST, IDEAL, FETCHED, WRITTEN_BACK, FILLED, NARROW = range(7)
"""The rows of a table of counts, whose columns are operations. The cost is sectors or wavefronts."""
COUNTS = 7

SOURCE, PASSES, SECTORS, HEADER = range(4)
"""A record for the timing model has these, and then each sector's number times 2, plus 1 if L2 missed it.

`PASSES` are the lines of a global access and the wavefronts of a shared one; for an atomic, the most lanes
that must take turns.
"""
LONGEST_RECORD = HEADER + WARP

_LOAD, _STORE, _ATOMIC = int(Access.LOAD), int(Access.STORE), int(Access.ATOMIC)
# The rows of the scratch space, for a global access
_SECTOR, _WORDS, _TURNS = range(3)
# For a shared one, each bank's row has its words and then how often each is asked for. These rows follow.
_DEPTH = WARP


class Requests(NamedTuple):
    """Of one kind, by many warps."""

    operations: Ints
    """One for each warp, or one for all."""
    bits: Bits
    offsets: Ints
    access: int
    size: int
    sources: Ints
    """A warp whose source is not negative gets a record."""


def scratch_space() -> Ints:
    return np.zeros((WARP + 1, 2 * WARP), np.int64)


@compiled
def count_global(
    asked: Requests,
    counts: Ints,
    records: Ints,
    used: int,
    scratch: Ints,
    cache: Ints,
    now: int,
    queued: Floats,
) -> int:
    """Gives how much of `records` is used afterwards. `queued` gets the turns of atomics, by line."""
    operations, bits, offsets, access, size, sources = asked
    for warp in range(len(bits)):
        if not bits[warp]:
            continue
        operation = operations[warp if len(operations) > 1 else 0]
        lanes, found = _coalesce(int(bits[warp]), offsets, warp * WARP, size, scratch)
        ideal = min(found, (lanes * size + 31) // 32)
        counts[REQUESTS, operation] += 1
        counts[COST, operation] += found
        counts[IDEAL, operation] += ideal
        # A load of small elements that lie close together, which a wider one could replace
        counts[NARROW, operation] += (
            access == _LOAD and size <= 4 and 4 * found <= 5 * ideal and 2 * ideal >= size
        )
        line, row, way, lines, turns = -1, 0, 0, 0, 0
        for n in range(found):
            sector, words = scratch[_SECTOR, n], scratch[_WORDS, n]
            if sector >> 2 != line:
                line, lines = sector >> 2, lines + 1
                row, way = l2.find_way(cache, line, now + warp, counts[WRITTEN_BACK], counts[FILLED])
            is_missed = False
            if access != _STORE:
                is_missed = l2.read(cache, row, way, sector & 3)
                counts[FETCHED, operation] += is_missed
            if access != _LOAD:
                l2.write(cache, row, way, sector & 3, words, operation)
            records[used + HEADER + n] = 2 * sector + is_missed
            turns = max(turns, scratch[_TURNS, n])
        if access == _ATOMIC:
            for n in range(found):
                queued[(scratch[_SECTOR, n] >> 2) % len(queued)] += turns / found
        used = _record(records, used, sources[warp], turns if access == _ATOMIC else lines, found)
    return used


@compiled_part
def _coalesce(bits: int, offsets: Ints, start: int, size: int, scratch: Ints) -> tuple[int, int]:
    """The active lanes, and their distinct sectors. Those go to the scratch space, each with its words."""
    lane_words, lanes, found, at, highest = (1 << max(size // 4, 1)) - 1, 0, 0, 0, -1
    for lane in range(WARP):
        if bits >> lane & 1:
            offset = offsets[start + lane]
            sector = offset >> 5
            if sector > highest:
                at, highest = found, sector
            elif scratch[_SECTOR, at] != sector:
                at = 0
                while at < found and scratch[_SECTOR, at] != sector:
                    at += 1
            if at == found:
                scratch[_SECTOR, at], scratch[_WORDS, at], scratch[_TURNS, at] = sector, 0, 1
                found += 1
            touched = lane_words << (offset >> 2 & 7) & 0xFF
            scratch[_TURNS, at] += scratch[_WORDS, at] & touched != 0
            scratch[_WORDS, at] |= touched
            lanes += 1
    return lanes, found


@compiled
def count_shared(asked: Requests, counts: Ints, records: Ints, used: int, scratch: Ints) -> int:
    """A wavefront serves one word from each of the 32 banks, to one group of lanes."""
    operations, bits, offsets, access, size, sources = asked
    shift = 2 if size <= 4 else 3 if size == 8 else 4
    for warp in range(len(bits)):
        if not bits[warp]:
            continue
        start, group, active = warp * WARP, 128 >> shift, int(bits[warp])
        if group < WARP and _is_paired(active, offsets, start):
            group *= 2
        wavefronts, ideal, turns = 0, 0, 0
        for first in range(0, WARP, group):
            most, repeats = _conflicts(
                active >> first & (1 << group) - 1, offsets, start + first, shift, scratch
            )
            wavefronts, ideal, turns = wavefronts + most, ideal + (most > 0), turns + max(most, repeats)
        operation = operations[warp if len(operations) > 1 else 0]
        counts[REQUESTS, operation] += 1
        counts[COST, operation] += wavefronts
        counts[IDEAL, operation] += ideal
        used = _record(records, used, sources[warp], turns if access == _ATOMIC else wavefronts, 0)
    return used


@compiled_part
def _conflicts(bits: int, offsets: Ints, start: int, shift: int, scratch: Ints) -> tuple[int, int]:
    """The most distinct words in one bank, and the most lanes that ask for one word."""
    seen, most, repeats, lane = 0, 0, 0, 0
    while bits >> lane:
        if bits >> lane & 1:
            word = offsets[start + lane] >> shift
            bank, at = word & (128 >> shift) - 1, 0
            depth = scratch[_DEPTH, bank] if seen >> bank & 1 else 0
            while at < depth and scratch[bank, at] != word:
                at += 1
            if at == depth:
                scratch[bank, at], scratch[bank, WARP + at], scratch[_DEPTH, bank] = word, 0, at + 1
            scratch[bank, WARP + at] += 1
            seen |= 1 << bank
            most, repeats = max(most, at + 1), max(repeats, scratch[bank, WARP + at])
        lane += 1
    return most, repeats


@compiled_part
def _is_paired(bits: int, offsets: Ints, start: int) -> bool:
    """Whether each lane asks for what its neighbour does, or each the next but one. More fit then."""
    for distance in range(1, 3):
        is_paired = True
        for lane in range(WARP):
            if bits >> lane & bits >> (lane ^ distance) & 1:
                is_paired &= offsets[start + lane] == offsets[start + (lane ^ distance)]
        if is_paired:
            return True
    return False


@compiled_part
def _record(records: Ints, used: int, source: int, passes: int, sectors: int) -> int:
    records[used + SOURCE], records[used + PASSES], records[used + SECTORS] = source, passes, sectors
    return used + (HEADER + sectors) * (source >= 0)
