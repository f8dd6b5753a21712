"""Which tracks could share their work evenly, and what that would save.

A rank that waits for others often spins, and so has as much time as they do. Its work is its time
outside the functions that are known to wait.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from whystall.analysis.scan import Scanner
from whystall.hardware.waits import is_idle_team_member, is_wait
from whystall.profile import Contexts
from whystall.profile.arrays import Ints, Mask, sum_by

_PROCESS_LABELS = ("node", "file", "rank", "process")


class Peers(NamedTuple):
    noun: str
    members: Ints
    """Positions among the scanner's tracks."""
    span: float
    """How long they take now."""
    saved: float
    """Both in the metric's unit."""


def work_contexts(contexts: Contexts) -> Mask:
    return ~_under(contexts, is_wait)


class Load:
    """What each of a scanner's tracks did."""

    def __init__(self, scanner: Scanner, metric: str, stretch: float) -> None:
        """The run took `stretch` times as long as its longest track."""
        self.scanner, self.metric, self._contexts = scanner, metric, scanner.profile.contexts
        self.labels = [scanner.profile.tracks.labels[track] for track in scanner.tracks.tolist()]
        self.is_work = work_contexts(self._contexts)
        weights = np.array([np.ones(len(self._contexts)), self.is_work, self._team_contexts(scanner)])
        self.time, self.work, team_time = scanner.by_track(metric, list(weights))
        self.length = float(self.time.max() * stretch)
        self._in_team: Mask = team_time > 0

    def ranks(self) -> Iterator[Peers]:
        """A rank takes as long as its busiest thread, or as its busiest GPU stream."""
        # Processes that are no ranks may have nothing to do with each other.
        if "process" in self.labels[0] and "rank" not in self.labels[0]:
            return
        is_stream = self._is_stream()
        for chosen in (~is_stream, is_stream):
            if processes := self._processes(chosen):
                busiest = np.array([members[self.work[members].argmax()] for members in processes])
                work = self.work[busiest]
                yield Peers("ranks", busiest, self.time.max(), work.max() - work.mean())

    def threads(self) -> Iterator[Peers]:
        """Those that run the main function of the work or wait for some. The others are a runtime's helpers.

        But where that leaves a thread alone, the others may be workers that it starts and waits for.
        """
        is_thread = ~self._is_stream()
        teams, others = self._processes(is_thread & self._in_team), is_thread & ~self._in_team
        if any(len(team) > 1 for team in teams):
            yield self._balanced(teams)
        elif self.work[others].any():
            scanner = Scanner(self.scanner.profile, self.scanner.tracks[others])
            (time,) = self.scanner.by_track(self.metric, [self._team_contexts(scanner).astype(float)])
            if workers := self._processes(others & (time > 0)):
                peers = self._balanced(workers)
                # Workers that run beside the lone thread do not hold it up.
                yield peers._replace(saved=min(peers.saved, self.length - self.work[~others].max(initial=0)))

    def _balanced(self, teams: list[Ints]) -> Peers:
        """With every process balanced, the run takes as long as the one with the largest mean."""
        slowest = max(teams, key=lambda team: self.work[team].max())
        largest_mean = max(self.work[team].mean() for team in teams)
        span = max(self.time[team].max() for team in teams)
        return Peers("threads", slowest, span, self.work[slowest].max() - largest_mean)

    def _team_contexts(self, scanner: Scanner) -> Mask:
        """The function in which those tracks work most, and the waits of a parallel runtime."""
        contexts, work = self._contexts, scanner.costs(self.metric).exclusive * self.is_work
        is_main: Mask = contexts.function == sum_by(contexts.function, work, len(contexts.strings)).argmax()
        return is_main | _under(contexts, is_idle_team_member)

    def _is_stream(self) -> Mask:
        return np.array([any(name.startswith("gpu") for name in label) for label in self.labels])

    def _processes(self, chosen: Mask) -> list[Ints]:
        members = defaultdict(list)
        for position in np.flatnonzero(chosen).tolist():
            members[tuple(map(self.labels[position].get, _PROCESS_LABELS))].append(position)
        return list(map(np.array, members.values()))


def _under(contexts: Contexts, has_name: Callable[[str], bool]) -> Mask:
    frames = contexts.is_frame & np.fromiter(map(has_name, contexts.strings), dtype=bool)[contexts.function]
    return contexts.nearest(frames) > 0
