"""The call stacks of contexts."""

from whystall.profile import ROOT, Contexts
from whystall.profile.arrays import Ints


class Stacks:
    def __init__(self, contexts: Contexts) -> None:
        self.frame: Ints = contexts.nearest(contexts.is_frame)
        """For each context, the call that it lies in, inlined or not, or else the root."""
        self._caller: list[int] = self.frame[contexts.parent].tolist()

    def of(self, frame: int) -> list[int]:
        """The outermost frame first. Empty for the root."""
        frames = []
        while frame != ROOT:
            frames.append(frame)
            frame = self._caller[frame]
        return frames[::-1]
