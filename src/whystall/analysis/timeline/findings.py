"""Evaluates the rules on a GPU's timeline, and words their findings."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from whystall.analysis.results import Finding, Gain, SteadyGain
from whystall.analysis.source_text import SourceText
from whystall.analysis.timeline.evidence import GpuEvidence
from whystall.analysis.timeline.host import MODEL, cause_numbers
from whystall.analysis.timeline.problems import PROBLEMS, describe_time
from whystall.analysis.timeline.replay import Change
from whystall.formulas import Formula, Scope
from whystall.hardware.cause_model import cause_model
from whystall.hardware.rule import rules, unknown_term
from whystall.profile.arrays import Ints, Mask, sum_by
from whystall.profile.spans import NONE, SpanKind, at

# A finding points to the worst of this many equal parts of the timeline.
_WINDOWS = 50
# If the trace has the launches of this part of a problem, they give its place.
_MIN_WITH_LAUNCHES = 0.2


def find_advice(gpu: GpuEvidence, source: SourceText) -> list[Finding]:
    findings = (Evaluation(gpu, rule).finding(source) for rule in rules(MODEL))
    return sorted(filter(None, findings), key=lambda finding: -(finding.gain.headline.expected or 0))


def replayed_gain(
    gpu: GpuEvidence,
    change: Change,
    expected: float | None,
    at_most: float | None,
    best: Change | None = None,
) -> Gain:
    """Give the gain if one part of a change comes about, and its bound if another does.

    The steady gain takes all of the change to lie after the warm-up.
    """
    saved = None if expected is None else gpu.replay.saved(change, expected)
    bound = (
        None if at_most is None else max(gpu.replay.saved(best or change, at_most, is_bound=True), saved or 0)
    )

    def parts_of(whole: float, digits: int = 4) -> tuple[float | None, float | None]:
        first, second = (None if t is None else round(min(t / whole, 1), digits) for t in (saved, bound))
        return first, second

    length, steady_length = gpu.length or 1, max(gpu.work.last - gpu.steady_from, 1)
    steady = SteadyGain(*parts_of(steady_length)) if len(gpu.steps.phases) else None
    # Beside a long warm-up, a large gain in the steps is a tiny part of the whole, and needs more digits.
    return Gain(*parts_of(length, 4 + int(math.log10(length / steady_length))), "replayed", steady)


class Evaluation:
    """One rule on one GPU."""

    def __init__(self, gpu: GpuEvidence, rule: str) -> None:
        self._gpu, self._rule, self._problem = gpu, rule, PROBLEMS[rule](gpu)
        (self.case,) = rules(MODEL)[rule].case
        self.figure = Scope(cause_model(MODEL).define, self._measure)
        self._steady_time = float(gpu.steady.amount.sum()) or math.nan

    def finding(self, source: SourceText) -> Finding | None:
        # A replay takes time, so it is asked for only after the conditions before it have held.
        if not all(part.evaluate(self.figure) > 0 for part in self.case.when.parts):
            return None
        gpu, (start, end) = self._gpu, self._worst_stretch()
        title, evidence, fix = self.case.describe(self.figure, self.phrases)
        file, line, function = gpu.work.host.location(self._place)
        return Finding(
            rule=self._rule,
            title=title,
            cause=self._main_cause(),
            file=file,
            line=line,
            evidence=evidence,
            fix=fix,
            gain=self._gain,
            text=source.line(file, line),
            function=function,
            start=(start - gpu.work.first) / 1e9,
            end=(end - gpu.work.first) / 1e9,
        )

    @cached_property
    def phrases(self) -> dict[str, str]:
        spans = self._gpu.work.spans
        callers = [spans.labels[spans.label[row]] for row in self._worst_ancestors]
        operators = [label.name for label in callers if label.kind is SpanKind.OPERATOR]
        calls = [label.name for label in callers if label.kind is SpanKind.CALL]
        return {
            "seconds": describe_time(float(self._problem.occurrences.amount.sum())),
            "whole": "the time after the warm-up" if len(self._gpu.steps.phases) else "the time",
            "operation": next(iter([*operators[::-1], *calls]), "a call"),
            **self._problem.phrases,
        }

    def _measure(self, name: str) -> float:
        gpu, amounts = self._gpu, self._problem.occurrences.amount
        if name in self._problem.figures:
            return float(self._problem.figures[name])
        if name.startswith("share.") and name.removeprefix("share.") in cause_numbers():
            return float(gpu.steady_amounts[cause_numbers()[name.removeprefix("share.")]] / self._steady_time)
        if name in ("reads_value", "needs_size"):
            return float(gpu.work.host.has(name, self._worst_ancestors).any())
        figures: dict[str, Callable[[], float]] = {
            "count": lambda: len(amounts),
            "count_here": lambda: self._is_here.sum(),
            "part": lambda: amounts.sum() / self._steady_time,
            "part_here": lambda: amounts[self._is_here].sum() / max(amounts.sum(), 1),
            "gain": lambda: self._gain.headline.expected or 0,
            "capability": lambda: gpu.work.gpu.capability or math.nan,
            "has_operators": lambda: any(label.kind is SpanKind.OPERATOR for label in gpu.work.spans.labels),
            "has_steps": lambda: gpu.steps.total > 0,
            "has_warm_up": lambda: len(gpu.steps.phases) > 0,
        }
        if name not in figures:
            shares = (f"share.{cause}" for cause in cause_numbers())
            raise unknown_term(name, [*figures, *self._problem.figures, *shares])
        return float(figures[name]())

    @cached_property
    def _gain(self) -> Gain:
        def part(formula: Formula | None) -> float:
            return float(np.clip(np.nan_to_num(formula.evaluate(self.figure)), 0, 1)) if formula else 1

        problem, expected, at_most = self._problem, part(self.case.hides), part(self.case.savable)
        return replayed_gain(self._gpu, problem.change, expected, at_most, problem.best_change)

    def _main_cause(self) -> str:
        """Prefer the cause that the occurrences themselves have, and else the largest."""
        slices = self._gpu.steady
        is_own = np.isin(slices.span, self._problem.occurrences.span)
        own = sum_by(slices.cause[is_own], slices.amount[is_own].astype(float), len(cause_numbers()))
        return max(
            self.case.causes, key=lambda name: (own[cause_numbers()[name]], self._measure(f"share.{name}"))
        )

    @cached_property
    def _places(self) -> Ints:
        return self._gpu.work.host.place(self._problem.occurrences.span)

    @cached_property
    def _place(self) -> int:
        """Give the place with most of the problem."""
        spans, (_, _, amounts, rows) = self._gpu.work.spans, self._problem.occurrences
        # Work that was launched before the recording began is its own place, which shows no code.
        is_launched = (at(spans.parent, rows) != NONE) | (at(spans.gpu, rows) == NONE)
        counts = is_launched | (amounts[is_launched].sum() < _MIN_WITH_LAUNCHES * amounts.sum())
        return int(sum_by(self._places - NONE, (amounts + 1.0) * counts, 1).argmax()) + NONE

    @cached_property
    def _is_here(self) -> Mask:
        return np.asarray(self._places == self._place)

    @cached_property
    def _worst_ancestors(self) -> Ints:
        """List the spans around the largest occurrence at the finding's place."""
        _, _, amounts, spans = self._problem.occurrences
        worst = spans[((amounts + 1) * self._is_here).argmax()] if len(spans) else NONE
        return np.fromiter(self._gpu.work.host.ancestors(int(worst)), np.int64)

    def _worst_stretch(self) -> tuple[int, int]:
        work, (starts, ends, amounts, _) = self._gpu.work, self._problem.occurrences
        starts, ends = (np.clip(times, work.first, work.last) for times in (starts, ends))
        window = (starts - work.first) // (self._gpu.length // _WINDOWS + 1)
        is_worst = window == sum_by(window, amounts.astype(float) + 1, 1).argmax()
        return int(starts[is_worst].min()), int(ends[is_worst].max())
