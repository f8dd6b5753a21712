"""Finds cache lines that pass back and forth between threads, because one writes what another uses."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from whystall.analysis.bursts.pipeline import Cause, Event, Hazard
from whystall.analysis.bursts.regions import Region
from whystall.analysis.bursts.traces import Trace, Traces
from whystall.hardware.core import Core

# A core that has the line makes about so many accesses before it loses it again.
_PLAIN_ACCESSES_PER_TRANSFER, _ATOMICS_PER_TRANSFER = 8, 2
# In the order of time, the bursts that use a line must change threads so often. Once is a handover.
_MIN_CHANGES_OF_THREAD = 2
# Of the times that one thread's burst follows another's, this part of those expected must show a common line.
_MIN_PART_OF_MEETINGS = 0.6


@dataclass
class _Line:
    """Masks have a bit for each byte of the line."""

    used: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    written: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    """The keys of this and of `used` are threads."""
    threads_in_turn: list[int] = field(default_factory=list)
    """A thread that takes over the bytes of one that has ended counts as that one, here and in the keys."""
    roles: dict[int, int] = field(default_factory=dict)
    """Each thread counts as this one."""

    def add(self, thread: int, used: int, written: int, has_ended: Callable[[int], bool]) -> None:
        if thread not in self.roles:
            taken = {role for other, role in self.roles.items() if not has_ended(other)}
            free = (role for role, theirs in self.used.items() if theirs & used and role not in taken)
            self.roles[thread] = next(free, thread)
        role = self.roles[thread]
        self.used[role] |= used
        if written:
            self.written[role] |= written
        if self.threads_in_turn[-1:] != [role]:
            self.threads_in_turn.append(role)

    @property
    def is_contended(self) -> bool:
        return bool(self.written) and len(self.threads_in_turn) > _MIN_CHANGES_OF_THREAD

    def is_truly_shared(self, thread: int, mask: int, *, writes: bool) -> bool:
        """Tell whether another thread needs these very bytes, so that padding cannot part them."""
        others = self.used if writes else self.written
        return any(mask & theirs for other, theirs in others.items() if other != self.roles.get(thread))


class SharingModel:
    def __init__(self, traces: Traces, core: Core) -> None:
        self._traces, self._core = traces, core
        lines = defaultdict[tuple[int, int], _Line](_Line)
        threads = Counter(process for process, _ in {(t.burst.process, t.burst.thread) for t in traces.timed})
        processes = traces.observation.processes
        timed = set(traces.timed)
        for position, trace in enumerate(traces.all):
            process = trace.burst.process
            # Threads that take turns on one CPU share its caches.
            if threads[process] < 2 or (process in processes and processes[process].cpus < 2):
                continue
            if trace in timed and trace.burst.has_company:
                has_ended = partial(self._had_ended, position)
                for number, (used, written) in self._masks(trace).items():
                    lines[process, number].add(trace.burst.thread, used, written, has_ended)
        self._lines = {key: line for key, line in lines.items() if line.is_contended}

    def _had_ended(self, position: int, thread: int) -> bool:
        return self._traces.observation.ends.get(thread, position + 1) <= position

    def _masks(self, trace: Trace) -> dict[int, tuple[int, int]]:
        """Give each line that a burst met the bytes that it used, and those that it wrote."""
        masks: dict[int, tuple[int, int]] = {}
        for site, addresses in zip(trace.sites, trace.addresses, strict=True):
            for number, mask, writes in self._accesses(site, addresses):
                used, written = masks.get(number, (0, 0))
                masks[number] = used | mask, written | mask * writes
        return masks

    def hazards(self, region: Region) -> Iterator[Hazard]:
        visits, contended = Counter[int](), defaultdict[tuple[int, bool], list[_Line]](list)
        for trace in region.traces if self._lines else ():
            for _, site, addresses in region.steps(trace):
                visits[site] += 1
                for number, mask, writes in self._accesses(site, addresses):
                    line = self._lines.get((trace.burst.process, number))
                    if (
                        line
                        and trace.burst.has_company
                        and (writes or line.written.keys() - {line.roles.get(trace.burst.thread)})
                    ):
                        contended[site, line.is_truly_shared(trace.burst.thread, mask, writes=writes)].append(
                            line
                        )
        cycles = self._core.line_transfer_cycles
        for (site, is_true), lines in contended.items():
            threads = max(len(line.used) for line in lines)
            if self._is_memory_used_again(region, site, threads):
                continue
            is_atomic = self._traces.instructions[site].is_atomic
            rate = min(len(lines) / visits[site], 1) / (
                _ATOMICS_PER_TRANSFER if is_atomic else _PLAIN_ACCESSES_PER_TRANSFER
            )
            figures = {"threads": float(threads), "is_atomic": is_atomic}
            event = Event(site, rate, cycles, cycles, "transfers")
            yield Hazard(
                "lock-contention" if is_true else "false-sharing", Cause.MEMORY, [site], figures, [event]
            )

    def _is_memory_used_again(self, region: Region, site: int, sharers: int) -> bool:
        """A block that is freed may go to another thread. Both then use the line, but not together."""
        line_bytes, in_turn = self._core.line_bytes, list[tuple[int, set[int]]]()
        for trace in filter(set(region.traces).__contains__, self._traces.timed):
            lines = {addresses[0] // line_bytes for _, each, addresses in region.steps(trace) if each == site}
            in_turn += [(trace.burst.thread, lines)] if lines else []
        meetings = [bool(own & theirs) for (one, own), (other, theirs) in pairwise(in_turn) if one != other]
        # Bursts that range over many lines may miss each other by chance.
        if not meetings or any(len(lines) > 1 for _, lines in in_turn):
            return False
        expected = min((sharers - 1) / (len({thread for thread, _ in in_turn}) - 1), 1)
        return sum(meetings) < _MIN_PART_OF_MEETINGS * expected * len(meetings)

    def _accesses(self, site: int, addresses: tuple[int, ...]) -> Iterator[tuple[int, int, bool]]:
        for access, address in zip(self._traces.instructions[site].accesses, addresses, strict=True):
            number, offset = divmod(address, self._core.line_bytes)
            yield number, (1 << access.size) - 1 << offset, access.writes
