"""A sectored L2: lines of four 32-byte sectors, in sets that drop the line used least recently.

A load fetches only the sectors that it touches. A store fetches nothing, and reaches DRAM when its line
is dropped; a sector that was written only in part must then be read first.
"""

import numpy as np

from whystall.profile.arrays import Ints
from whystall.sim.compiled import compiled_part

SECTOR_BYTES, LINE_BYTES, WAYS = 32, 128, 16
# For each set, a row of `WAYS` for each of these. A tag is the line's number plus 1.
_TAG, _USED, _STATE = range(3)
# A state holds a bit for each word that was written, one for each sector that was read, and the writer.
_READ_SHIFT, _WRITER_SHIFT = 32, 36


def empty_cache(size: int) -> Ints:
    return np.zeros((max(size // (LINE_BYTES * WAYS), 1), 3, WAYS), np.int64)


@compiled_part
def find_way(cache: Ints, line: int, now: int, written_back: Ints, filled: Ints) -> tuple[int, int]:
    """The set and way of a line, which takes another's place if need be. That one's writer pays for it."""
    sets = len(cache)
    # Neighbouring lines go to neighbouring sets, and each round of the sets starts somewhere else.
    row = (line + (line // sets * 0x9E3779B1 >> 7 & 0xFFFFFF)) % sets
    oldest = 0
    for way in range(WAYS):
        if cache[row, _TAG, way] == line + 1:
            cache[row, _USED, way] = now
            return row, way
    for way in range(1, WAYS):
        if cache[row, _USED, way] < cache[row, _USED, oldest]:
            oldest = way
    state = cache[row, _STATE, oldest]
    for sector in range(4):
        words = state >> 8 * sector & 0xFF
        written_back[state >> _WRITER_SHIFT] += words != 0
        filled[state >> _WRITER_SHIFT] += words != 0 and not _is_whole(state, sector)
    cache[row, _TAG, oldest], cache[row, _USED, oldest], cache[row, _STATE, oldest] = line + 1, now, 0
    return row, oldest


@compiled_part
def read(cache: Ints, row: int, way: int, sector: int) -> bool:
    """Whether it had to come from DRAM."""
    state = cache[row, _STATE, way]
    cache[row, _STATE, way] = state | 1 << _READ_SHIFT + sector
    return not _is_whole(state, sector)


@compiled_part
def write(cache: Ints, row: int, way: int, sector: int, words: int, writer: int) -> None:
    kept = cache[row, _STATE, way] & (1 << _WRITER_SHIFT) - 1
    cache[row, _STATE, way] = kept | words << 8 * sector | writer << _WRITER_SHIFT


@compiled_part
def _is_whole(state: int, sector: int) -> bool:
    return state >> 8 * sector & 0xFF == 0xFF or state >> _READ_SHIFT + sector & 1 == 1


def dirty_sectors(cache: Ints, operations: int) -> Ints:
    """Those that are still to be written back, by their writers."""
    # A set's first way is filled first, and a small launch leaves most sets empty.
    states = cache[np.flatnonzero(cache[:, _TAG, 0]), _STATE]
    states = states[states & 0xFFFFFFFF != 0]
    dirty = sum((states >> 8 * sector & 0xFF != 0).astype(np.int64) for sector in range(4))
    return np.bincount(states >> _WRITER_SHIFT, dirty, operations).astype(np.int64)
