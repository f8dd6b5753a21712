"""Top-down shares that another tool worked out, stored so that they add up."""

import math
from collections.abc import Collection, Mapping

from whystall.profile import Caveat
from whystall.profile.events import RECORDED, RECORDED_WEIGHT, UNRECORDED
from whystall.profile.vocabulary import is_possible_share
from whystall.readers.wording import listed


class RecordedShares:
    def __init__(self) -> None:
        self._impossible: dict[str, float] = {}

    def weigh(self, shares: Mapping[str, float], weight: float, causes: Collection[str]) -> dict[str, float]:
        """The amounts to add to metrics, by name, for the shares of one stretch of one track.

        `causes` are all that the track ever has. One that is absent here, NaN or impossible is unrecorded.
        """
        amounts = {RECORDED_WEIGHT: weight}
        for cause in causes:
            share = shares.get(cause, math.nan)
            if is_possible_share(share):
                amounts[f"{RECORDED}.{cause}"] = min(max(share, 0), 1) * weight
            else:
                amounts[f"{UNRECORDED}.{cause}"] = weight
                if not math.isnan(share):
                    self._impossible.setdefault(cause, share)
        return amounts

    def caveats(self) -> list[Caveat]:
        wrong = listed(f"{cause} {share:,.1%}" for cause, share in self._impossible.items())
        message = f"Impossible values in the input are left out: {wrong}. Doubt those beside them."
        return [Caveat("impossible-values", message)] if wrong else []
