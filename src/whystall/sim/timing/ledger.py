"""Figures from the log of an SM's run. Nothing here changes a time."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from whystall.hardware.opcodes import unit_of
from whystall.profile.arrays import Floats, Ints, Mask, sum_by
from whystall.sim.timing.code import Kind, Pipe
from whystall.sim.timing.sm import Log
from whystall.sim.timing.streams import Streamer, Streams

_AFTER = {"BAR": "barrier", "MEMBAR": "membar", "NANOSLEEP": "sleeping"}
_AWAITING = {"EXIT": "drain", "MEMBAR": "membar", "BAR": "barrier"}
# Of the gap after a branch, so much shows as a fixed wait.
_FIXED_PART_OF_BRANCH = 5


class Ledger:
    """Columns are of the rows that were issued."""

    def __init__(self, streamer: Streamer, streams: Streams, log: Log, schedulers: int) -> None:
        self._instructions, self._behaviours = streamer.instructions, streamer.behaviours
        self._code, self._streams, self._log = streamer.code, streams, log
        self._schedulers, self._operations = schedulers, streamer.operations
        self._rows = rows = np.flatnonzero(self._code.kind[streams.instruction] != Kind.FORWARD)
        self._instruction, self._lanes = streams.instruction[rows], streams.lanes[rows].astype(float)
        self._issued, self._done = log.issued[rows], log.done[rows]
        self._warp = np.searchsorted(streams.warp_starts, rows, "right") - 1
        self._is_first = np.diff(self._warp, prepend=-1) != 0
        self._operation_of = streamer.operation_of
        self.issues, self.cycles = len(rows), int(self._issued.max(initial=0)) + 1

    def stalls(self) -> dict[str, Floats]:
        """By reason and operation, every cycle of every warp."""
        log, rows, own = self._log, self._rows, self._instruction
        previous = np.roll(own, 1)
        since = np.where(self._is_first, log.unblocked[rows], np.roll(self._issued, 1) + 1)
        gap, throttled = log.unblocked[rows] - since, log.throttled[rows]
        bases = [each.opcode.partition(".")[0] for each in self._instructions]
        is_branch = np.array([unit_of(base) == "control" for base in bases])[previous]
        resolving = np.where(is_branch, np.maximum(gap - _FIXED_PART_OF_BRANCH, 0), 0)
        found: dict[str, Floats] = {}

        def book(reasons: Sequence[str], which: Ints, at: Ints, cycles: Ints) -> None:
            """Each row's cycles go to `reasons[which]`, at the instruction `at`."""
            names, numbers = np.unique(reasons, return_inverse=True)
            cells = numbers[which] * self._operations + self._operation_of[at]
            table = sum_by(cells, cycles.astype(float), len(names) * self._operations)
            for name, row in zip(names.tolist(), table.reshape(len(names), -1), strict=True):
                found[name] = found.get(name, 0) + row

        alike = np.zeros_like(own)
        book([_AFTER.get(base, "wait") for base in bases], previous, previous, gap - resolving)
        book(["branch_resolving"], alike, previous, resolving)
        book(*self._waits, own, log.ready[rows] - log.unblocked[rows])
        book([how.throttled_as for how in self._behaviours], own, own, throttled)
        book(["not_selected"], alike, own, self._issued - log.ready[rows] - throttled)
        book(["selected"], alike, own, alike + 1)
        return {name: cycles for name, cycles in found.items() if cycles.any()}

    def blame(self) -> list[tuple[int, str, int, float]]:
        """The waiting operation, the reason, the operation that it waits for, and the cycles."""
        (reasons, which), waited = self._waits, (self._log.ready - self._log.unblocked)[self._rows]
        names, numbers = np.unique(reasons, return_inverse=True)
        waiter, producer = self._operation_of[self._instruction], self._operation_of[self._producer]
        shape = (self._operations, len(names), self._operations)
        cells = np.ravel_multi_index((waiter, numbers[which], producer), shape)
        keys, inverse = np.unique(cells[waited > 0], return_inverse=True)
        cycles = sum_by(inverse, waited[waited > 0].astype(float), len(keys))
        waiters, kinds, producers = np.unravel_index(keys, shape)
        return list(
            zip(waiters.tolist(), names[kinds].tolist(), producers.tolist(), cycles.tolist(), strict=True)
        )

    def latencies(self) -> tuple[Floats, Floats]:
        """By operation, times lanes: all, and those in which the warp's scheduler fed no pipe.

        An instruction for a pipe of 16 lanes takes two cycles to enter it.
        """
        exposed, scheduler = np.zeros(self.issues), self._scheduler[self._warp]
        is_own_pipe = self._code.pipe[self._instruction] < Pipe.SPECIAL
        lengths = np.maximum(self._code.cycles[self._instruction] * is_own_pipe, 1)
        for n in range(self._schedulers):
            ours = scheduler == n
            issued, done = self._issued[ours], self._done[ours]
            busy = _Coverage(issued, issued + lengths[ours])
            exposed[ours] = done - issued - (busy.before(done) - busy.before(issued))
        operation, whole = self._operation_of[self._instruction], self._done - self._issued
        return (
            sum_by(operation, self._lanes * whole, self._operations),
            sum_by(operation, self._lanes * exposed, self._operations),
        )

    def executions(self) -> Floats:
        """By machine instruction."""
        return np.bincount(self._instruction, minlength=len(self._instructions)).astype(float)

    def completions(self) -> Floats:
        """How many cycles saw 1, 2, 3 ... instructions complete."""
        return np.bincount(np.unique(self._done, return_counts=True)[1])[1:].astype(float)

    @cached_property
    def warp_cycles(self) -> float:
        return float((self._ends - self._log.started)[self._has_rows].sum())

    def resident_before(self, times: Floats) -> Floats:
        """The cycles of all schedulers up to each time in which they held a warp."""
        return np.asarray(sum(each.before(times) for each in self._by_scheduler))

    @cached_property
    def sm_active(self) -> float:
        """The cycles in which the SM held a warp."""
        return float(self._resident(self._has_rows).before(np.array([self.cycles]))[0])

    def issued_before(self, times: Floats) -> tuple[Floats, Floats]:
        """Instructions and their lanes."""
        part, size = np.searchsorted(times, self._issued, "right"), len(times) + 1
        issued, lanes = sum_by(part, np.ones(self.issues), size), sum_by(part, self._lanes, size)
        return np.cumsum(issued[:-1]), np.cumsum(lanes[:-1])

    def _resident(self, warps: Mask) -> "_Coverage":
        return _Coverage(self._log.started[warps & self._has_rows], self._ends[warps & self._has_rows])

    @cached_property
    def _by_scheduler(self) -> list["_Coverage"]:
        return [self._resident(self._scheduler == n) for n in range(self._schedulers)]

    @cached_property
    def _ends(self) -> Ints:
        ends = np.zeros(len(self._log.started), np.int64)
        ends[self._warp] = self._issued + 1
        return ends

    @cached_property
    def _has_rows(self) -> Mask:
        return self._ends > 0

    @cached_property
    def _scheduler(self) -> Ints:
        return self._log.slot % self._schedulers

    @cached_property
    def _producer(self) -> Ints:
        return self._streams.instruction[self._log.producer[self._rows]]

    @cached_property
    def _waits(self) -> tuple[list[str], Ints]:
        """Reasons, and which of them each row's wait for its operands has: its producer's, or its own."""
        own = [_AWAITING.get(each.opcode.partition(".")[0], "") for each in self._instructions]
        has_own = np.array(list(map(bool, own)))[self._instruction]
        reasons = [how.awaited_as for how in self._behaviours] + own
        return reasons, np.where(has_own, self._instruction + len(own), self._producer)


class _Coverage:
    """The time that lies in any of some intervals."""

    def __init__(self, starts: Ints | Floats, ends: Ints | Floats) -> None:
        order = np.argsort(starts, kind="stable")
        reached = np.maximum.accumulate(np.append(0.0, ends[order]))
        fresh = np.maximum(starts[order], reached[:-1])
        # From 0 on, the times at which a covered stretch starts and ends by turns
        self._times, lengths = np.zeros((2, 2 * len(order) + 1))
        self._times[1::2], self._times[2::2] = fresh, reached[1:]
        lengths[2::2] = reached[1:] - fresh
        self._covered = np.cumsum(lengths)

    def before(self, times: Ints | Floats) -> Floats:
        return np.asarray(np.interp(times, self._times, self._covered))
