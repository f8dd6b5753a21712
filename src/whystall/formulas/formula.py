"""Formulas, evaluated over arrays."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from whystall.formulas.operations import Operation
from whystall.formulas.parser import Steps, parse
from whystall.profile.arrays import Floats

Lookup: TypeAlias = Callable[[str], Floats | float]
"""Gives the value of a name, or NaN if it is missing."""


class Formula:
    """A parsed expression. A missing operand or a result that is not finite gives a missing result."""

    def __init__(self, text: str, steps: Steps | None = None) -> None:
        """`steps` are for text in another dialect than ours."""
        self.text = text
        self._steps = steps or parse(text)
        self.names = frozenset(step for step in self._steps if isinstance(step, str))

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"

    def evaluate(self, lookup: Lookup) -> Floats:
        """Operands broadcast, so single values give an array of no dimensions."""
        stack: list[Floats | float] = []
        with np.errstate(all="ignore"):
            for step in self._steps:
                if isinstance(step, Operation):
                    assert step.arity
                    result = step.apply(*stack[-step.arity :])
                    stack[-step.arity :] = [np.where(np.isinf(result), np.nan, result)]
                else:
                    stack.append(lookup(step) if isinstance(step, str) else step)
        return np.asarray(stack.pop(), dtype=np.float64)


class Scope:
    """A lookup that knows named formulas as well, and evaluates each of them once."""

    def __init__(self, definitions: Mapping[str, Formula], outer: Lookup) -> None:
        self._definitions = definitions
        self._outer = outer
        self._values: dict[str, Floats | float] = {}

    def __call__(self, name: str) -> Floats | float:
        if name not in self._values:
            formula = self._definitions.get(name)
            self._values[name] = formula.evaluate(self) if formula else self._outer(name)
        return self._values[name]
