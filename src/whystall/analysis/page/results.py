"""The data that a page is given. reports/html/scripts/types.js has the same shapes for the scripts."""

from typing import Literal

from msgspec import Struct

from whystall.analysis.diff.results import Diff
from whystall.analysis.page.streams import Streams
from whystall.analysis.results import RuleTotal, Subject
from whystall.hardware.rule import Explanation
from whystall.profile import ProfileWarning, Tuning


class CallTable(Struct, frozen=True):
    """A view is held as columns, parents first. NaN is unknown."""

    name: list[int]
    file: list[int]
    """`name` and `file` index `Calls.strings`."""
    line: list[int]
    depth: list[int]
    inclusive: list[float]
    exclusive: list[float]
    folded: list[int]
    """Each of these rows stands for several."""
    estimated: list[int]
    """The input does not say how much cost, if any, took the paths of these rows."""
    statistics: dict[str, list[float]]
    """These describe the inclusive values across the members. A single member has none."""
    cut: list[int]
    """The page lacks the rows under these."""
    note: str | None
    """This tells the reader what was pruned."""


class Curve(Struct, frozen=True):
    """One row's inclusive values, largest first, at the `positions` of its `Spread`."""

    values: list[float]
    members: list[int]


class ViewSpread(Struct, frozen=True):
    """The lists have an entry for each row of a view."""

    statistics: dict[str, list[float]]
    """These are "min", "mean" and "max", unless the view's own statistics are across the same members."""
    top: list[int]
    """This member has the most."""
    curves: dict[int, Curve]


class Spread(Struct, frozen=True):
    members: str
    """This is a plural noun, such as "ranks"."""
    count: int
    names: list[str]
    """A member is an index into these."""
    positions: list[int]
    views: dict[str, ViewSpread]


class Edges(Struct, frozen=True):
    """Which function calls which, and at what cost. Functions are indices into `Calls.strings`."""

    caller: list[int]
    callee: list[int]
    of_callee: list[float]
    """The callee's inclusive cost is the sum of these over its callers, and what it has without one."""
    of_caller: list[float]
    """This is the cost under the calls. Under recursion it may lie under other callees too."""


class Calls(Struct, frozen=True):
    metric: str
    unit: str
    total: float
    spreads: list[Spread]
    """The tables' statistics are across the members of the first."""
    edges: Edges
    strings: list[str]
    short_names: dict[int, str]
    """The strings that have a shorter form have it here."""
    views: dict[str, CallTable]
    hot_path: list[int]
    """These are rows of the top-down view."""


class SourceFile(Struct, frozen=True):
    state: Literal["shown", "missing", "withheld", "no-source"]
    lines: list[str]
    shown: list[int]
    """The lines with these numbers go into the page. The others only give highlighting its context."""


class Page(Struct, frozen=True):
    warnings: list[ProfileWarning]
    subjects: list[Subject]
    calls: list[Calls | None]
    streams: list[Streams | None]
    """This and `calls` have one entry for each subject."""
    files: dict[str, SourceFile]
    explanations: dict[str, Explanation]
    """The keys are causes and rules."""
    rule_totals: list[RuleTotal]
    tunings: list[Tuning]


class DiffPage(Struct, frozen=True):
    diff: Diff
    inputs: list[str]
    devices: list[str]
    """Each has one entry if both sides have the same, and else two."""
    explanations: dict[str, Explanation]
