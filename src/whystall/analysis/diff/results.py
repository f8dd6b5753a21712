"""A comparison as results. Its fields are those of the JSON, which docs/json.md describes."""

from typing import Literal, TypeAlias

from msgspec import Struct

from whystall.analysis.results import Finding
from whystall.profile import Caveat

Verdict: TypeAlias = Literal["faster", "slower", "same", "unknown"]
NoiseFrom: TypeAlias = Literal["launches", "runs", "intervals", "model", "default"]


class CauseChange(Struct, frozen=True):
    id: str
    parent: str | None
    title: str
    seconds_before: float | None
    seconds_after: float | None
    share_before: float | None
    share_after: float | None
    folded: int = 0


class RowChange(Struct, frozen=True):
    """A line, a function or a call. Its place is that after the change, unless it is gone."""

    name: str
    file: str | None
    line: int | None
    seconds_before: float | None
    seconds_after: float | None
    share_before: float
    share_after: float
    line_before: int | None = None
    text: str | None = None
    depth: int | None = None
    amount_before: float | None = None
    amount_after: float | None = None
    folded: int = 0


class Totals(Struct, frozen=True):
    """What stands in for the times, where a side has none: the metric that both sides' places are of."""

    metric: str
    per: Literal["launch", "run"]
    before: float
    after: float


class Comparison(Struct, frozen=True, kw_only=True):
    before: str
    after: str
    short_name: str
    seconds_before: float | None
    seconds_after: float | None
    totals: Totals | None
    speedup: float | None
    verdict: Verdict
    noise: float
    """The change that chance could make, as a part of the time."""
    noise_from: NoiseFrom
    differences: list[str]
    """What else than the code is not alike."""
    cause_model: str
    """The name of the one that fits the device after the change."""
    causes: list[CauseChange]
    rows: list[RowChange]
    calls: list[RowChange]
    findings_gone: list[Finding]
    findings_new: list[Finding]


class Unpaired(Struct, frozen=True):
    name: str
    short_name: str
    seconds: float | None
    findings: list[Finding]


class Diff(Struct, frozen=True, kw_only=True):
    schema: int = 1
    warnings: list[Caveat]
    subjects: list[Comparison]
    only_before: list[Unpaired]
    only_after: list[Unpaired]
    more_subjects: int = 0
    """How many pairs a limit cut."""
