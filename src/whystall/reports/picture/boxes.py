"""Which boxes the picture has, and what each says."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from whystall.analysis.results import Cause, Finding, Place, Subject
from whystall.escaping import printable
from whystall.reports import words
from whystall.reports.text.tree import chief_indicators, indicator_phrases

_CAUSE_WIDTH, _EVIDENCE_WIDTH, _ADVICE_WIDTH = 40, 50, 52
# To fit one screen, only the largest causes get boxes for their lines and indicators.
_MOST_EXPLAINED, _LEAST_EXPLAINED = 3, 0.05
_MOST_PLACES, _LEAST_PLACE = 2, 0.1
_MOST_ADVICE_IN_FULL = 3


class Row(NamedTuple):
    text: str
    face: Literal["plain", "bold", "dim", "code"] = "plain"


@dataclass(frozen=True)
class Box:
    id: str
    parent: str | None
    kind: Literal["cause", "indicators", "place", "advice"]
    rows: Sequence[Row]
    is_hot: bool = False


ROOT = "slots"


def boxes(subject: Subject) -> list[Box]:
    """Parents come first."""
    causes = _shown(subject)
    whole = subject.shares_of if causes else f"the {subject.kind}"
    rows = [Row(whole, "bold"), Row(words.duration(subject.seconds))]
    found = [Box(ROOT, None, "cause", rows, is_hot=bool(subject.bottleneck))]
    hot = _hottest_path(causes, subject)
    found += [_cause(cause, is_hot=cause.id in hot) for cause in causes]
    explained = _explained(causes)
    said: set[str | None] = {None}
    for cause in explained:
        is_hot = cause is next((each for each in explained if each.id in hot), None)
        found += _places(cause.id, cause.lines or cause.functions, subject, is_hot=is_hot)
        indicators = chief_indicators(
            [c for c in subject.causes if c.parent == cause.id and c.detail not in said]
        )
        said |= {indicator.detail for indicator in indicators}
        if phrases := indicator_phrases(indicators, subject):
            rows = [row for line in words.packed(phrases, "", _EVIDENCE_WIDTH) for row in _wrapped(line)]
            found.append(Box(f"{cause.id} indicators", cause.id, "indicators", rows))
    if not any(box.kind == "place" for box in found):
        lines = [Place(row.file, row.line, row.function, row.share, row.folded) for row in subject.lines]
        found += _places(ROOT, lines or subject.hot_functions, subject, is_hot=False)
    return [*found, *_advice(subject, found)]


def _shown(subject: Subject) -> list[Cause]:
    """A vendor's deeper nodes are left to the text."""
    kept: dict[str | None, Cause] = {}
    for cause in subject.causes:
        has_figure = (cause.share, cause.of_parent) != (None, None) or cause.id in subject.bottleneck
        if has_figure and not cause.indicator and (cause.parent is None or cause.parent in kept):
            kept[cause.id] = cause
    return list(kept.values())


def _size(cause: Cause) -> float:
    return (cause.of_parent or 0) if cause.share is None else cause.share


def _hottest_path(causes: Sequence[Cause], subject: Subject) -> list[str]:
    """The bottleneck is found on each level by itself, so its second part may lie under another first."""
    path = subject.bottleneck[:1]
    while path and (children := [c for c in causes if c.parent == path[-1] and not c.folded]):
        path.append(max(children, key=lambda c: (c.id in subject.bottleneck, _size(c))).id)
    return path


def _explained(causes: Sequence[Cause]) -> list[Cause]:
    parents = {cause.parent for cause in causes}
    leaves = [cause for cause in causes if cause.id not in parents | {"useful"} and not cause.folded]
    leaves.sort(key=_size, reverse=True)
    return [cause for cause in leaves[:_MOST_EXPLAINED] if _size(cause) >= _LEAST_EXPLAINED]


def _cause(cause: Cause, *, is_hot: bool) -> Box:
    if cause.share is not None:
        figure = " · ".join(filter(None, (words.percent(cause.share), words.duration(cause.seconds))))
    else:
        figure = "share unknown" if cause.of_parent is None else f"{cause.of_parent:.1%} of {cause.parent}"
    rows = _wrapped(cause.title, "bold", _CAUSE_WIDTH)
    rows.append(Row(" · ".join(filter(None, (figure, words.reason_id(cause))))))
    return Box(cause.id, cause.parent or ROOT, "cause", rows, is_hot=is_hot)


def _places(parent: str, places: Sequence[Place], subject: Subject, *, is_hot: bool) -> Iterator[Box]:
    texts = {(line.file, line.line): line.text for line in subject.lines}
    whole = printable(subject.line_metric or "the cost") if parent == ROOT else "the cause"
    named = [place for place in places if place.line or place.function]
    for rank, place in enumerate(named[:_MOST_PLACES]):
        if rank == 0 or place.share >= _LEAST_PLACE:
            name = words.clipped_start(words.place(place.file, place.line, place.function), _CAUSE_WIDTH)
            rows = [
                Row(f"{name} · {place.share:.0%} of {whole}", "bold"),
                *_code(texts.get((place.file, place.line))),
            ]
            yield Box(_place_id(parent, place), parent, "place", rows, is_hot=is_hot and rank == 0)


def _place_id(parent: str, place: Place | Finding) -> str:
    return f"{parent} at {place.file}:{place.line} in {place.function}"


def _advice(subject: Subject, others: Sequence[Box]) -> Iterator[Box]:
    """A finding hangs from its line where that has a box, else from its cause."""
    ids = {box.id for box in others}
    for number, finding in enumerate(subject.findings, 1):
        cause = finding.cause if finding.cause in ids else ROOT
        parent = next(each for each in (_place_id(cause, finding), cause) if each in ids)
        rows = _wrapped(f"{number}. {finding.title}", "bold", _ADVICE_WIDTH)
        rows.append(Row(words.gain(finding.gain), "bold"))
        if parent == cause and (finding.line or finding.function):
            where = words.place(finding.file, finding.line, finding.function)
            rows += [Row(words.clipped_start(where, _ADVICE_WIDTH)), *_code(finding.text)]
        if number <= _MOST_ADVICE_IN_FULL:
            rows += _wrapped(finding.evidence, "dim", _ADVICE_WIDTH)
            rows += _wrapped(finding.fix, "plain", _ADVICE_WIDTH)
        yield Box(f"finding {number}", parent, "advice", rows)


def _code(text: str | None) -> list[Row]:
    return [Row(words.clipped(text, _EVIDENCE_WIDTH - 6), "code")] if text else []


def _wrapped(
    text: str, face: Literal["plain", "bold", "dim"] = "plain", width: int = _EVIDENCE_WIDTH
) -> list[Row]:
    return [Row(line, face) for line in words.wrapped(text, width)]
