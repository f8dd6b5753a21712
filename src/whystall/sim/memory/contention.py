"""How much the atomics of blocks that run together meet on one line of L2, where they take turns."""

import numpy as np

# Lines share these counters. Far more than the SMs, so that chance meetings never decide.
_COUNTERS = 4093


class Contention:
    def __init__(self, wave: int) -> None:
        """`wave` is how many blocks run at once."""
        self.queued = np.zeros(_COUNTERS)
        """The turns of the present wave, by line."""
        self._wave, self._blocks = wave, 0
        self._on_busiest = self._in_all = 0.0

    def begin(self, blocks: int) -> None:
        if self._blocks >= self._wave:
            self._on_busiest += self.queued.max()
            self._in_all += self.queued.sum()
            self.queued[:], self._blocks = 0, 0
        self._blocks += blocks

    def share(self) -> float:
        """Of all turns, those on the busiest line of their wave."""
        return float((self._on_busiest + self.queued.max()) / (self._in_all + self.queued.sum() or 1))
