"""All that is known of a GPU kernel."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from whystall.analysis.causes.evidence import Evidence
from whystall.analysis.causes.tree import Branch
from whystall.analysis.kernel.blame import Moves, find_moves
from whystall.analysis.kernel.line_table import LineTable
from whystall.analysis.kernel.line_terms import LineTerms
from whystall.analysis.kernel.quantities import Quantities
from whystall.analysis.lines import LineIndex
from whystall.formulas import Lookup, Scope
from whystall.hardware.cause_model import cause_model
from whystall.profile import Profile, Subject
from whystall.profile.arrays import Floats
from whystall.profile.code import Inspection


class KernelEvidence(Evidence):
    quantities: Quantities

    def __init__(self, profile: Profile, subject: Subject, index: LineIndex) -> None:
        model = cause_model(subject.model)
        super().__init__(profile, subject, model, Quantities(profile, model, subject.tracks, subject.roots))
        self._index = index
        self.inspection = Inspection()

    @cached_property
    def moves(self) -> Moves | None:
        return find_moves(self.quantities, self.inspection) if self.inspection.text else None

    @cached_property
    def lines(self) -> LineTable:
        blamed = self.moves.producer if self.moves else np.zeros(0, np.int64)
        return LineTable(self._index, self.quantities, self.model.line_metrics, also=blamed)

    def line_terms(self) -> Lookup:
        return Scope(
            self.model.define, LineTerms(self.lines, self.quantities, self.moves, self.instruction_text)
        )

    def amounts_by_line(self, branch: Branch) -> Floats | None:
        return branch.places.evaluate(self.lines) if branch.places and self.lines.metric else None

    def apportioned(self) -> Collection[str]:
        return self.quantities.apportioned

    def instruction_text(self, context: int) -> str:
        """Empty if it is not known."""
        contexts = self.profile.contexts
        return self.inspection.text.get(context) or contexts.strings[contexts.text[context]]


def gather(profile: Profile, subjects: Sequence[Subject], inspected: int | None) -> list[KernelEvidence]:
    """Longest first. The code of that many, or of all, is decoded."""

    def length(evidence: KernelEvidence) -> list[float]:
        return [np.nansum(evidence.quantities.each(name)) for name in ("seconds", "cycles", "samples")]

    index = LineIndex(profile.contexts)
    ranked = sorted(
        (KernelEvidence(profile, subject, index) for subject in subjects), key=length, reverse=True
    )
    if profile.code:
        used = [
            e.quantities.entries(name).context for e in ranked[:inspected] for name in e.model.line_metrics
        ]
        inspection = profile.code.inspect(np.unique(np.concatenate(used)).tolist()) if used else Inspection()
        for evidence in ranked[:inspected]:
            evidence.inspection = inspection
    return ranked
