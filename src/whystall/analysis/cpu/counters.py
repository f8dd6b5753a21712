"""The terms of models/cpu.toml, for some parts of a run: the whole, or each track, function or interval."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from whystall.analysis.cpu.binding import Binding
from whystall.formulas import Scope
from whystall.profile.arrays import Floats, Mask
from whystall.profile.events import RECORDED, RECORDED_WEIGHT, UNRECORDED
from whystall.profile.vocabulary import SHARE_TOLERANCE


class Parts(NamedTuple):
    seconds: Floats
    """For each part, as are the others."""
    cpu_seconds: Floats
    counts: Callable[[str], Floats]
    """Of a metric."""


class Counters:
    """A share is computed from each part's summed counts, and never averaged."""

    def __init__(self, binding: Binding, parts: Parts, *, is_doubtful: bool = False) -> None:
        self._binding, self._parts, self._is_doubtful = binding, parts, is_doubtful
        self.weights = np.ones(len(parts.seconds))
        self.impossible: dict[str, str] = {}
        """Shares that were asked for and cannot be true, as text. They count as missing."""
        self._computed: dict[str, Floats] = {}

    def each(self, name: str) -> Floats:
        family, _, member = name.partition(".")
        shares = self._binding.cpu.share
        if family == "counted":
            return self.counted(member)
        if family == "given":
            counted = self.counted(member)
            return np.where(np.isnan(counted), self.recorded(member), counted)
        if family == "has":
            return self.weights * (member in shares or bool(self._binding.find(f"{RECORDED}.{member}")))
        if name == "is_doubtful":
            return reduce(np.maximum, map(self._is_wrong, shares), self.weights * self._is_doubtful)
        return {"seconds": self._parts.seconds, "cpu_seconds": self._parts.cpu_seconds}[name]

    def combined(self, name: str) -> float:
        """For a single part."""
        return float(self.each(name).item())

    def members(self, _family: str) -> list[str]:
        return []

    def counted(self, name: str) -> Floats:
        """What the CPU's formula gives."""
        values = self.computed(name)
        if name not in self._binding.cpu.share:
            return values
        if (is_wrong := self._is_wrong(name)).any():
            self.impossible[name] = f"{values[is_wrong][0]:,.1%}"
        return np.where(is_wrong, np.nan, np.clip(values, 0, 1))

    def recorded(self, name: str) -> Floats:
        """What the tool that made the input gave."""
        if not self._binding.find(f"{RECORDED}.{name}"):
            return self.weights * math.nan
        weight = self.count(RECORDED_WEIGHT) - np.nan_to_num(self.count(f"{UNRECORDED}.{name}"))
        is_known = weight > 1e-9 * self.count(RECORDED_WEIGHT)
        return self.count(f"{RECORDED}.{name}") / np.where(is_known, weight, np.nan)

    def count(self, event: str) -> Floats:
        """Of its first occurrence."""
        found = self._binding.first(event)
        return self._parts.counts(found.metric) if found else self.weights * math.nan

    def slots(self) -> Floats:
        """Or whatever else tells how much each part counts."""
        choices = (self.counted("slot_count"), self.count(RECORDED_WEIGHT), self.count("cycles"))
        return next((values for values in choices if np.nansum(values) > 0), self.weights)

    def _is_wrong(self, name: str) -> Mask:
        return np.abs(self.computed(name) - 0.5) > 0.5 + SHARE_TOLERANCE

    def computed(self, name: str) -> Floats:
        """Possible or not."""
        if name not in self._computed:
            formula = self._binding.formulas.get(name)
            values = formula.evaluate(self._scope(name)) if formula else math.nan
            self._computed[name] = self.weights * values
        return self._computed[name]

    def _scope(self, formula: str) -> Scope:
        events = self._binding.events_of(formula)

        def lookup(name: str) -> Floats | float:
            if name in self._binding.formulas:
                return self.computed(name)
            if name == "duration_time":
                return self._parts.seconds
            return self._parts.counts(events[name].metric) if name in events else math.nan

        return Scope(self._binding.cpu.define, lookup)
