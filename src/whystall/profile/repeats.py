"""Names for metrics that an input calls alike."""

from collections import Counter
from collections.abc import Iterable


class Repeats:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = Counter(taken)

    def distinct(self, name: str) -> str:
        """`cycles`, then `cycles #2`, and so on."""
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name} #{self._uses[name]}"
