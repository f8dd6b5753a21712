"""What a rule may ask of each line."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from whystall.analysis.kernel.blame import Moves
from whystall.analysis.kernel.line_table import LineTable
from whystall.analysis.kernel.quantities import Quantities
from whystall.hardware.opcodes import kind_of
from whystall.profile.arrays import Floats


class LineTerms:
    """The vocabulary's terms, and more that need the instructions.

    `executed.UNIT` counts a unit's instructions, `executed.math_call` calls of math routines, and
    `executed.call` other calls.
    `blamed.REASON` is a reason's samples after blame, or where they fell if there is no blame.
    """

    def __init__(
        self, lines: LineTable, quantities: Quantities, moves: Moves | None, text: Callable[[int], str]
    ) -> None:
        self._lines, self._quantities, self._moves, self._text = lines, quantities, moves, text

    def __call__(self, name: str) -> Floats | float:
        family, _, member = name.partition(".")
        if family == "executed":
            return self._executed.get(member, math.nan)
        if family == "blamed":
            return self._blamed(member)
        return self._lines(name)

    def _blamed(self, reason: str) -> Floats:
        lines, moves = self._lines, self._moves
        fallen = lines(f"samples.{reason}")
        if not moves:
            return fallen
        moved = moves.samples * np.array([cause == reason for cause in moves.cause], bool)
        return fallen - lines.add_up(moves.waiter, moved) + lines.add_up(moves.producer, moved)

    @cached_property
    def _executed(self) -> dict[str, Floats]:
        entries = self._quantities.entries("warp_instructions")
        contexts, inverse = np.unique(entries.context, return_inverse=True)
        kinds = np.array([kind_of(self._text(context)) for context in contexts.tolist()], str)
        add_up = self._lines.add_up
        return {
            kind: add_up(entries.context, entries.value * (kinds == kind)[inverse])
            for kind in set(kinds.tolist())
        }
