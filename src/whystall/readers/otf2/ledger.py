"""Books an amount that was measured over a stretch of time on the contexts that ran in it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from whystall.readers.intervals import Intervals
from whystall.readers.otf2.definitions import Clock


@dataclass
class Stretch:
    """Of one location's time, in ticks, with how long each context ran."""

    start: int
    ticks: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))

    @property
    def length(self) -> int:
        return sum(self.ticks.values())


class Stopwatch:
    """Keeps the stretch since its last lap."""

    def __init__(self, start: int) -> None:
        self.stretch = Stretch(start)

    def lap(self, time: int, context: int) -> Stretch:
        """A stretch without length belongs to the context that runs now."""
        ended, self.stretch = self.stretch, Stretch(time)
        if not ended.ticks:
            ended.ticks[context] = 0
        return ended

    def take_back(self, lap: Stretch) -> None:
        """Undoes the last lap."""
        self.stretch.start = lap.start
        for context, ticks in lap.ticks.items():
            if ticks:
                self.stretch.ticks[context] += ticks


class Ledger:
    """Of the whole trace. It holds the contexts' amounts only for the track that is being read."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.intervals = Intervals()
        self.totals, self.divided = defaultdict[str, float](float), defaultdict[str, float](float)
        """By metric: all that was booked, and the part of it that more than one context shared."""
        self.start_track(0)

    def start_track(self, track: int) -> None:
        self._track = track
        self.amounts = defaultdict[str, defaultdict[int, float]](lambda: defaultdict(float))

    def book(self, amounts: Mapping[str, float], stretch: Stretch) -> None:
        """Divides them by the time that each context ran."""
        length, (rate, origin, _) = stretch.length, self._clock
        start, end = (max(time - origin, 0) / rate for time in (stretch.start, stretch.start + length))
        parts = [(context, ticks / length if length else 1) for context, ticks in stretch.ticks.items()]
        for metric, amount in amounts.items():
            by_context = self.amounts[metric]
            for context, part in parts:
                by_context[context] += amount * part
            self.totals[metric] += amount
            if len(parts) > 1:
                self.divided[metric] += amount
            self.intervals.spread(metric, self._track, start, end, amount)
