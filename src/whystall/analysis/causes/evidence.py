"""What is known of a subject that has a cause model, in the forms that the parts of a report draw on."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import cached_property

from whystall.analysis.causes.tree import Branch, Terms, evaluate_tree
from whystall.analysis.lines import Lines
from whystall.analysis.results import Place
from whystall.formulas import Lookup, Scope
from whystall.hardware.cause_model import CauseModel
from whystall.profile import Profile, Subject
from whystall.profile.arrays import Floats


class Evidence(ABC):
    def __init__(self, profile: Profile, subject: Subject, model: CauseModel, quantities: Terms) -> None:
        self.profile, self.subject, self.model, self.quantities = profile, subject, model, quantities
        self.combined = Scope(model.define, quantities.combined)
        """Terms and the model's definitions, for the tracks together."""

    @cached_property
    def tree(self) -> list[Branch]:
        return evaluate_tree(self.model, self.quantities)

    def each(self, name: str) -> Floats | float:
        """A term for each track, or `share.CAUSE`."""
        if not name.startswith("share."):
            return self.quantities.each(name)
        cause = name.removeprefix("share.")
        # A device that lacks a stall reason loses nothing to it.
        absent = 0 * next((branch.each for branch in self.tree if branch.is_split_part), math.nan)
        return next((branch.each for branch in self.tree if branch.node.id == cause), absent)

    @property
    @abstractmethod
    def lines(self) -> Lines: ...

    @abstractmethod
    def line_terms(self) -> Lookup:
        """What a rule may ask of each line."""

    @abstractmethod
    def amounts_by_line(self, branch: Branch) -> Floats | None:
        """How much of a cause lies on each line, if the input places it."""

    def functions(self, branch: Branch) -> list[Place]:
        """Likewise, as parts of the cause, largest first."""
        return []

    def apportioned(self) -> Collection[str]:
        """The terms that the input has only as a sum over all launches."""
        return ()

    def phrases(self, lookup: Lookup) -> dict[str, str]:
        """The model's phrases that apply."""
        chosen = {
            name: next((words for words, when in choices.items() if when.evaluate(lookup) > 0), "")
            for name, choices in self.model.phrases.items()
        }
        return {name: words for name, words in chosen.items() if words}

    def name_of(self, identifier: str) -> str:
        return self.model.names.get(identifier, identifier.replace("_", " "))
