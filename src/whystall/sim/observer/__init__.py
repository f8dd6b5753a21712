"""Observes a launch: it counts for every operation, models L2, and samples blocks for timing.

During its turn, a block calls the routines of counting.py, on any worker thread. They write to that worker's
`Log` (log.py). The observer passes each round's lines through l2.py, always in the order of the blocks, so
the outcome does not depend on the threads. sample.py chooses the blocks that are traced, and turns their
events into a `Sample`. lengths.py measures every block, and finds the long ones that the sample missed.

execution/ defines turn, round and wave. Here a *line* is the part of one request that lies in one cache line,
and a *row* is one instruction in a warp's trace. The *turns* of an atomic are its serialized passes.
"""

import ctypes
import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from whystall.hardware.gpu import Gpu
from whystall.profile.arrays import Ints
from whystall.sim.launch import Launch, Space
from whystall.sim.native.structs import Table, address_of, dtype_of, new, read_at, size_of, table, update
from whystall.sim.observer import l2
from whystall.sim.observer.counting import LANE_TABLE_BYTES
from whystall.sim.observer.lengths import STRAGGLER_ROWS, Leaders, LengthRecorder, Lengths
from whystall.sim.observer.log import (
    LINE_BYTES,
    REMEMBERED_PATTERNS,
    Activity,
    BankPattern,
    Contention,
    Counts,
    Event,
    Line,
    Log,
)
from whystall.sim.observer.sample import Sample, Sampler, Turn, sample_of

_COUNTS_PER_OPERATION = size_of(Counts) // 8


@dataclass(frozen=True)
class Observation:
    """All that is known of a launch once it has run. Its figures and its time follow from this alone."""

    launch: Launch
    blocks: int
    """The number of blocks that ran, which may be only a part of the grid."""
    counts: Table
    contention: Contention
    sampled_blocks: int
    turns: list[Turn]
    lengths: Lengths | None = None
    """The work of each block, unless all are about equal."""
    straggler_turns: Sequence[Turn] = ()
    """A stretch of the last block that was seen to outlast its wave."""
    has_warm_caches: bool = False
    reachable_bytes: int | None = None
    """The size of the allocations that the launch touched. A trace does not tell it."""
    leaders: Leaders | None = None
    """This is measured only for kernels with mbarriers or a cluster's barrier."""

    @cached_property
    def warp_instructions(self) -> Ints:
        return np.cumsum(self.counts["warps_begun"])

    @property
    def sample(self) -> Sample:
        return sample_of(self.turns, self.sampled_blocks, self.launch.block_warps)

    @property
    def straggler(self) -> Sample | None:
        return sample_of(self.straggler_turns, 1, self.launch.block_warps) if self.straggler_turns else None

    def spaces(self) -> dict[int, Space]:
        """Return the space of each operation that accessed shared or local memory."""
        columns = {Space.LOCAL: "local_requests", Space.SHARED: "shared_requests"}
        return {
            n: space for space, name in columns.items() for n in np.flatnonzero(self.counts[name]).tolist()
        }

    def fingerprint(self) -> Hashable:
        """Return a key that is equal only for observations of a kernel that have the same figures."""
        digest = hashlib.sha256(self.counts.tobytes())
        for column in self.lengths or ():
            digest.update(column.data)
        for turn in (*self.turns, *self.straggler_turns):
            digest.update(b"%d %d %d " % (turn.block, len(turn.events), len(turn.lines)))
            digest.update(turn.events)
            digest.update(turn.lines)
        return self.launch, self.blocks, self.reachable_bytes, self.contention, self.leaders, digest.digest()


class Round(NamedTuple):
    """What the blocks did in one round. Its lines lie in the workers' logs, which must not be reused yet."""

    activities: Table
    starts_wave: bool
    traced: list[tuple[int, int, bytes]]
    """For each sampled block that ran: its number in the sample, its position in the wave, and its events."""


class Observer:
    """Observes one launch after another, since its L2 and its buffers are too large to allocate for each."""

    def __init__(self, gpu: Gpu, *, keeps_l2: bool = False) -> None:
        self._gpu, self._keeps_l2 = gpu, keeps_l2
        set_count = max(int(gpu.l2_bytes / gpu.l2_copies) // (LINE_BYTES * l2.WAYS), 1)
        self._contention = np.zeros(l2.CONTENTION_COUNTERS, np.int64)
        self._sets = table(l2.CacheSet, set_count)
        self._l2_before: tuple[Table, int] | None = None
        """With warm caches, this is what L2 held before a launch that may be undone and run again."""
        self._is_unfinished = False
        self._cache = new(
            l2.Cache,
            sets=self._sets,
            set_count=set_count,
            used_sets=np.zeros(set_count, np.uint32),
            contention=self._contention,
        )
        self.logs: list[Log] = []
        """One log for each worker."""
        self.activities = table(Activity, 0)
        """One activity for each block that is running."""
        self._events, self._events_address = table(Event, 0), 0
        self._counts = np.zeros((0, 0, _COUNTS_PER_OPERATION), np.int64)
        """A table of `Counts` for each thread, as plain integers, which NumPy handles far more quickly."""
        self._starts_wave = False

    def start_launch(
        self, launch: Launch, blocks: int, resident: int, operations: int, threads: int = 1
    ) -> None:
        """Start afresh, even after an unfinished launch."""
        if self._is_unfinished:
            self._end_wave()
            l2.flush(self._cache)
            if self._l2_before:
                self._sets[:], self._cache.used_count = self._l2_before
        self._is_unfinished = True
        self._l2_before = (
            (self._sets.copy(), self._cache.used_count) if self._keeps_l2 and threads > 1 else None
        )
        self._launch = launch
        self._sampler = Sampler(launch, blocks, self._gpu.sm_count, resident)
        self._blocks = self._blocks_in_wave = self._sampled_blocks = 0
        self._turns: list[Turn] = []
        self._lengths, self._straggler_count = LengthRecorder(), 0
        self._turns_on_busiest_lines = self._turns_on_busiest_slices = self._turns_in_all = 0
        while len(self.logs) < threads:
            patterns, lanes = table(BankPattern, REMEMBERED_PATTERNS), np.zeros(LANE_TABLE_BYTES, np.uint8)
            self.logs.append(new(Log, patterns=patterns, lane_of_element=lanes))
        # Among threads L2 counts apart, or it would share lines of the host's cache with one of them.
        tables = threads + (threads > 1)
        if self._counts.shape[:2] == (tables, operations + 1):
            self._counts.fill(0)
        else:
            self._use_counts(np.zeros((tables, operations + 1, _COUNTS_PER_OPERATION), np.int64))

    def make_room(self, operations: int) -> None:
        """Grow the counts to this many operations. A trace reveals its operations only as it is read."""
        if more := operations + 1 - self._counts.shape[1]:
            self._use_counts(np.pad(self._counts, ((0, 0), (0, more), (0, 0))))

    def start_blocks(self, count: int, max_events: int) -> None:
        """Prepare an activity for each of the next blocks. One turn leaves at most `max_events`."""
        if self._blocks:
            self._lengths.end_wave(self.activities[: self._running])
        self._straggler: int | None = None
        if self._blocks and self._blocks == self._running:
            rows = int(np.cumsum(self._total_counts()["warps_begun"]).sum())
            self._sampler.spread_over_grid(rows // self._blocks)
        if self._blocks_in_wave >= self._sampler.wave_blocks:
            self._starts_wave, self._blocks_in_wave = True, 0
        self._sampled = self._sampler.chosen_among(self._blocks, count)
        self._running: int = count
        self._blocks += count
        self._blocks_in_wave += count
        self._sampled_blocks += len(self._sampled)
        if len(self.activities) < count:
            self.activities = table(Activity, count)
            self._activities_address = address_of(self.activities)
        if len(self._events) < (len(self._sampled) + 1) * max_events:
            self._events = table(Event, (len(self._sampled) + 1) * max_events)
            self._events_address = address_of(self._events)
        ctypes.memset(self._activities_address, 0, count * size_of(Activity))
        # The first part of the buffer is for a straggler.
        for n, position in enumerate(self._sampled, 1):
            events = self._events_address + n * max_events * size_of(Event)
            update(self.activity(position), events=events, max_rows=self._sampler.max_rows)

    def end_round(self) -> Round:
        """Set aside what the blocks did, so that they may go on while another thread serves it."""
        traced = []
        followed = [] if self._straggler is None else [(-self._straggler_count, self._straggler)]
        sampled = enumerate(self._sampled, self._sampled_blocks - len(self._sampled))
        for block, position in (*sampled, *followed):
            activity = self.activity(position)
            if activity.event_count:
                events = ctypes.string_at(activity.events, activity.event_count * size_of(Event))  # type: ignore[arg-type]
                traced.append((block, position, events))
        activities = ctypes.string_at(self._activities_address, self._running * size_of(Activity))
        starts_wave, self._starts_wave = self._starts_wave, False
        ended = Round(np.frombuffer(activities, dtype_of(Activity)), starts_wave, traced)
        if self._running > 1 and (self._straggler is None or not self.activity(self._straggler).is_running):
            self._follow_straggler(ended.activities)
        return ended

    def _follow_straggler(self, activities: Table) -> None:
        position = self._lengths.next_straggler(activities)
        if position is not None and position not in self._sampled:
            self._straggler, self._straggler_count = position, self._straggler_count + 1
            activity = self.activity(position)
            update(activity, events=self._events_address, max_rows=activity.longest_warp + STRAGGLER_ROWS)

    def serve(self, ended: Round) -> None:
        """Pass a round's lines through L2, and keep the sampled blocks' turns. Rounds must come in order."""
        if ended.starts_wave:
            self._end_wave()
        activities = address_of(ended.activities)
        l2.serve_blocks(self._cache, activities, len(ended.activities))  # type: ignore[arg-type]
        for block, position, events in ended.traced:
            activity = read_at(Activity, activities, position)
            lines = ctypes.string_at(activity.lines, activity.line_count * size_of(Line))  # type: ignore[arg-type]
            self._turns.append(Turn(block, events, lines))

    def finish_launch(self) -> Observation:
        (l2.clean if self._keeps_l2 else l2.flush)(self._cache)
        self._is_unfinished = False
        self._end_wave()
        in_all = self._turns_in_all or 1
        contention = Contention(self._turns_on_busiest_lines / in_all, self._turns_on_busiest_slices / in_all)
        if self._blocks > 1:
            self._lengths.end_wave(self.activities[: self._running])
        lengths, _ = self._lengths.summary(self._launch.cluster_blocks)
        sampled, straggler = [turn for turn in self._turns if turn.block >= 0], []
        if lengths and len(sampled) < len(self._turns):
            last = min(turn.block for turn in self._turns)
            straggler = [turn._replace(block=0) for turn in self._turns if turn.block == last]
        return Observation(
            self._launch,
            self._blocks,
            self._total_counts(),
            contention,
            self._sampled_blocks,
            sampled,
            lengths,
            straggler,
            self._keeps_l2,
        )

    def leaders(self) -> Leaders:
        """Compare the blocks of the launch that has just finished."""
        return self._lengths.summary(self._launch.cluster_blocks)[1]

    def _total_counts(self) -> Table:
        return np.frombuffer(self._counts[:, :-1].sum(axis=0), dtype_of(Counts))

    def _use_counts(self, counts: Ints) -> None:
        self._counts = counts
        for log, own in zip(self.logs, counts, strict=False):
            update(log, counts=own)
        update(self._cache, counts=counts[-1])

    def activity(self, position: int) -> Activity:
        return read_at(Activity, self._activities_address, position)

    def _end_wave(self) -> None:
        """Close a wave's count of contention. Atomics contend only with blocks that run at the same time."""
        if self._cache.has_atomics:
            self._turns_on_busiest_lines += int(self._contention.max())
            self._turns_on_busiest_slices += int(
                self._contention.reshape(-1, l2.LINES_OF_A_SLICE).sum(axis=1).max()
            )
            self._turns_in_all += int(self._contention.sum())
            self._contention[:] = 0
            self._cache.has_atomics = False
