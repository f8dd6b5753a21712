"""Rules of advice: one TOML file each, in a folder named after the cause model."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import msgspec

from whystall.formulas import Formula, Lookup, Template
from whystall.hardware import Table, decode, files_in


class Case(Table):
    """One form of a rule's problem. A sentence that lacks a figure is left out."""

    title: Template
    when: Formula
    causes: list[str]
    """The finding's cause is the largest of these."""
    evidence: list[Template]
    fix: list[Template]
    where: Formula | None = None
    """Evaluated for each line. The largest is the finding's."""
    is_where_its_cause_is: bool = False
    """In place of `where`."""
    leaves: dict[str, Formula] = msgspec.field(default_factory=dict)
    """For each resource that the fix touches, a guess at its load afterwards, as a part of today's time."""
    leaves_at_least: dict[str, Formula] = msgspec.field(default_factory=dict)
    """The least that can remain of those loads, if that is more than nothing."""
    hides: Formula | None = None
    """The part of the time that is waiting which the fix removes."""
    savable: Formula | None = None
    """In place of the model's."""

    def say(self, figures: Lookup, phrases: Mapping[str, str]) -> tuple[str, str, str]:
        """The title, the evidence and the fix."""
        title, evidence, fix = (
            " ".join(filter(None, (sentence.fill(figures, phrases) for sentence in sentences)))
            for sentences in ([self.title], self.evidence, self.fix)
        )
        return title, evidence, fix


class Explanation(Table):
    summary: str
    meaning: str
    confirm: str
    before: str
    after: str


class Rule(Table):
    case: list[Case]
    """For each launch, the first that holds is used."""
    explain: Explanation | None = None
    """None if that of its first cause says it all."""
    wins_ties: bool = False


def all_rules() -> list[str]:
    """Their ids."""
    models = (files(__package__) / "rules").iterdir()
    return sorted(name for model in models for name in files_in(f"rules/{model.name}"))


@cache
def rules(model: str) -> dict[str, Rule]:
    """By id. A model need have none."""
    return {name: decode(file, Rule) for name, file in files_in(f"rules/{model}").items()}
