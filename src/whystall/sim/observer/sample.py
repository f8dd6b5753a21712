"""Chooses the blocks that one SM would run, and turns their events into the traces that are timed."""

import random
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from whystall.profile.arrays import Floats, Ints, ranges
from whystall.sim.launch import Launch, ceil_div
from whystall.sim.native.structs import Table, dtype_of
from whystall.sim.observer.lengths import Lengths
from whystall.sim.observer.log import Event, EventKind, Line

# The sample has as many whole waves as fit into this many warp instructions.
_WANTED_ROWS = 400_000
# A single wave with more warp instructions than this is cut short.
_MAX_ROWS = 1_500_000
_MAX_WAVES = 12


class Sample(NamedTuple):
    """What the sampled warps did, block after block.

    A warp has a row for each instruction that it reached.
    """

    warp_starts: Ints
    """The first row of each warp, followed by the total number of rows."""
    operation: Ints
    lanes: Ints
    """For each row, the number of lanes whose predicate was true."""
    access_starts: Ints
    """For each row, the index of its first entry in `accesses`, followed by the total."""
    accesses: Table
    """The `Event`s of memory accesses, whose `first_line` and `count` are a range of `lines`.

    Those that signal or await a phase are among them, and have no lines.
    """
    lines: Table

    def lengths(self, block_warps: int) -> Lengths:
        """Return the work of each block, as far as it was traced."""
        rows = np.diff(self.warp_starts).reshape(-1, block_warps)
        lines_before = _starts(self.accesses["count"])[self.access_starts[self.warp_starts[::block_warps]]]
        return Lengths(rows.sum(axis=1), rows.max(axis=1), np.diff(lines_before))

    def of_warps(self, first: int, end: int) -> "Sample":
        start, stop = self.warp_starts[first], self.warp_starts[end]
        starts = self.access_starts[start : stop + 1]
        return Sample(
            self.warp_starts[first : end + 1] - start,
            self.operation[start:stop],
            self.lanes[start:stop],
            starts - starts[0],
            self.accesses[starts[0] : starts[-1]],
            self.lines,
        )

    def with_fewer_misses(self, part: float) -> "Sample":
        """Let all but a part of the lines that missed L2 hit there."""
        lines = self.lines.copy()
        lines["missed"] *= scrambled(lines["number"]) < part
        return self._replace(lines=lines)

    def cut(self, lengths: Ints) -> "Sample":
        """Return a copy with only each warp's first rows, which keeps no other rows or lines in memory."""
        rows = ranges(self.warp_starts[:-1], lengths)
        access_counts = self.access_starts[rows + 1] - self.access_starts[rows]
        accesses = self.accesses[ranges(self.access_starts[rows], access_counts)]
        lines = line_indices(accesses)
        accesses["first_line"] = _starts(accesses["count"])[:-1]
        return Sample(
            _starts(lengths),
            self.operation[rows],
            self.lanes[rows],
            _starts(access_counts),
            accesses,
            self.lines[lines],
        )


class Turn(NamedTuple):
    """The bytes of a sampled block's events and lines, from one of its turns."""

    block: int
    """The block's index among the sampled blocks. A straggler has a negative number."""
    events: bytes
    lines: bytes


class Sampler:
    """Chooses the blocks of one SM, from waves that are spread over the grid.

    Blocks are dealt to the SMs round-robin, so one SM's blocks in a wave lie at a fixed stride.
    """

    def __init__(self, launch: Launch, blocks: int, sm_count: int, resident: int) -> None:
        """`blocks` is how many will be seen, which may be only a part of the grid."""
        self._blocks, self._resident, self._cluster = blocks, resident, launch.cluster_blocks
        # If only part of the grid runs, fewer SMs share it, so that each is as full as it would be otherwise.
        self._sm_count = max(min(sm_count, launch.blocks) * blocks // launch.blocks, 1)
        self.wave_blocks = self._sm_count * resident
        self.max_rows = _MAX_ROWS // (min(resident, ceil_div(blocks, self._sm_count)) * launch.block_warps)
        """The approximate limit on the instructions that are traced in one warp."""
        self._chosen = self._blocks_of_wave(0)

    def spread_over_grid(self, rows_per_block: int) -> None:
        """Choose more waves, now that the first blocks have shown how long a block is."""
        waves = ceil_div(self._blocks, self.wave_blocks)
        timed = min(max(_WANTED_ROWS // (max(rows_per_block, 1) * self._resident), 1), _MAX_WAVES, waves)
        for n in range(1, timed):
            self._chosen += self._blocks_of_wave(n * waves // timed)

    def chosen_among(self, first: int, count: int) -> list[int]:
        """Return the sampled blocks among `count` blocks from `first` on, as offsets from `first`."""
        return [block - first for block in self._chosen if first <= block < first + count]

    def _blocks_of_wave(self, number: int) -> list[int]:
        first = number * self.wave_blocks
        last = min(first + self.wave_blocks, self._blocks)
        sm = _busy_sm(number, (last - first - 1) % self._sm_count + 1)
        # The first block of a cluster is the one that leads its work, if any does.
        return sorted({block - block % self._cluster for block in range(first + sm, last, self._sm_count)})


@cache
def _busy_sm(wave: int, choices: int) -> int:
    """Pick one of the SMs that get the most blocks. A fixed choice would sample only an edge of the grid."""
    return random.Random(wave).randrange(choices)


def sample_of(turns: Sequence[Turn], block_count: int, block_warps: int) -> Sample:
    events = np.frombuffer(bytearray().join(turn.events for turn in turns), dtype_of(Event))
    lines = np.frombuffer(bytearray().join(turn.lines for turn in turns), dtype_of(Line))
    event_counts = [len(turn.events) // events.itemsize for turn in turns]
    line_starts = np.cumsum([0, *(len(turn.lines) // lines.itemsize for turn in turns)])[:-1]
    events["first_line"] += np.repeat(line_starts, event_counts).astype(np.uint32)
    blocks = np.repeat(np.array([turn.block for turn in turns], np.int64), event_counts)
    warps = events["warp"] + blocks * block_warps
    order = np.argsort(warps, kind="stable")
    events, warps = events[order], warps[order]

    is_run = events["kind"] == EventKind.INSTRUCTIONS
    first_operations, lengths = (events[name][is_run].astype(np.int64) for name in ("operation", "count"))
    first_rows = np.cumsum(lengths) - lengths
    # Every other event follows the run of instructions that it belongs to.
    rows = events["operation"] + (first_rows - first_operations)[np.cumsum(is_run) - 1]
    row_count = int(lengths.sum())
    operation = np.arange(row_count) + np.repeat(first_operations - first_rows, lengths)
    lanes = np.repeat(events["amount"][is_run].astype(np.int64), lengths)
    is_guard = events["kind"] == EventKind.GUARD
    lanes[rows[is_guard]] = events["amount"][is_guard]

    accessing = np.flatnonzero(events["kind"] >= EventKind.ACCESS)
    accessing = accessing[np.argsort(rows[accessing], kind="stable")]
    rows_by_warp = np.bincount(warps[is_run], lengths, block_count * block_warps).astype(np.int64)
    access_starts = _starts(np.bincount(rows[accessing], minlength=row_count))
    return Sample(_starts(rows_by_warp), operation, lanes, access_starts, events[accessing], lines)


def _starts(lengths: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def scrambled(numbers: Ints) -> Floats:
    """Map integers to fractions that look random."""
    return np.asarray((numbers * 0x9E3779B1 >> 8 & 0xFFFF) / 0x10000)


def line_indices(accesses: Table) -> Ints:
    """Return where the lines of some accesses lie in their sample's `lines`, access after access."""
    return ranges(*(accesses[name].astype(np.int64) for name in ("first_line", "count")))
