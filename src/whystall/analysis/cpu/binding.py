"""Decides which of a recording's events a formula's operands stand for.

When events take turns on the counters, each group brings its own count of cycles:

    3,600  de_src_op_disp.all    40%      bad speculation uses the first three,
    1,000  ls_not_halted_cyc     40%
    3,000  ex_ret_ops            40%
    1,200  no_ops_from_frontend  60%      and frontend bound the last two.
    2,000  ls_not_halted_cyc     60%
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from whystall.hardware.cpu import Cpu
from whystall.hardware.event_names import event_key
from whystall.profile.events import Event, parse_event

_PRIVILEGES = ("", "uk", "u", "uh", "k", "kh", "h")


class Binding:
    def __init__(self, cpu: Cpu, events: Sequence[Event]) -> None:
        """The events are those that were counted."""
        self.cpu, self._events = cpu, events
        self.formulas = cpu.figure | cpu.share
        self._positions = defaultdict[str, list[int]](list)
        for position, event in enumerate(events):
            self._positions[event_key(event.name)].append(position)
        self._bound: dict[str, dict[str, Event]] = {}
        self._operands: dict[tuple[str, bool], frozenset[str]] = {}

    def events_of(self, formula: str) -> Mapping[str, Event]:
        """By operand, for those that were counted."""
        if formula not in self._bound:
            own = self.operands(formula)
            # The formulas that it builds on only settle a choice that its own operands leave open.
            others = self.operands(formula, deep=True) - own
            anchors = [found[0] for name in others if len(found := self.find(name)) == 1]
            choices = self._alike({name: found for name in sorted(own) if (found := self.find(name))})
            best = min(self._windows(choices), key=lambda w: self._cost(w, choices, anchors), default={})
            self._bound[formula] = {name: self._events[position] for name, position in best.items()}
        return self._bound[formula]

    def operands(self, name: str, *, deep: bool = False) -> frozenset[str]:
        """The events that a formula names, and with `deep` those of the figures and shares in it."""
        if (name, deep) not in self._operands:
            found: set[str] = set()
            for used in (self.formulas.get(name) or self.cpu.define[name]).names:
                if used in self.cpu.define or (deep and used in self.formulas):
                    found |= self.operands(used, deep=deep)
                elif used not in self.formulas:
                    found.add(used)
            self._operands[name, deep] = frozenset(found)
        return self._operands[name, deep]

    def find(self, operand: str) -> list[int]:
        """The positions of the events that it could stand for."""
        found = self._positions.get(event_key(operand), [])
        if found and (privilege := _privilege(operand)):
            return [position for position in found if self._events[position].privilege == privilege]
        return found

    def first(self, operand: str) -> Event | None:
        return next((self._events[position] for position in self.find(operand)), None)

    def _alike(self, choices: dict[str, list[int]]) -> dict[str, list[int]]:
        """Counts of user code alone cannot be set against counts of all code."""
        plain = {name: found for name, found in choices.items() if not _privilege(name)}

        def having(privilege: str) -> dict[str, list[int]]:
            kept = {
                n: [p for p in found if self._events[p].privilege == privilege] for n, found in plain.items()
            }
            return {name: found for name, found in kept.items() if found}

        privileges = {self._events[position].privilege for found in plain.values() for position in found}
        best = max((having(level) for level in _PRIVILEGES if level in privileges), key=len, default={})
        return {name: found for name, found in choices.items() if name not in plain} | best

    @staticmethod
    def _windows(choices: Mapping[str, list[int]]) -> Iterator[dict[str, int]]:
        """From each position on, the next occurrence of each operand, or else its last."""
        for start in sorted({position for found in choices.values() for position in found}):
            yield {
                name: found[min(bisect_left(found, start), len(found) - 1)] for name, found in choices.items()
            }

    def _cost(
        self, window: Mapping[str, int], choices: Mapping[str, list[int]], anchors: list[int]
    ) -> tuple[float, ...]:
        """Best: counted for the same time, close together, each the same repeat, and counted longest."""
        positions = list(window.values())
        running = {self._events[position].running or 1 for position in positions}
        repeats = {
            (len(choices[name]), bisect_left(choices[name], position)) for name, position in window.items()
        }
        spans = (max(listed) - min(listed) for listed in (positions, positions + anchors))
        return len(running) > 1, *spans, len(repeats), -min(running)


@lru_cache(maxsize=4096)
def _privilege(operand: str) -> str:
    return parse_event(operand).privilege
