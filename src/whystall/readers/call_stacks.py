"""What the readers of call stacks share: folded stacks, pprof, speedscope and Callgrind.

Their frames name a function with its source file, and their values may be negative, as in the difference
of two profiles.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whystall import limits
from whystall.inputs import Input
from whystall.profile import Entries, Kind, ProfileBuilder, ProfileWarning
from whystall.profile.arrays import sum_by
from whystall.profile.contexts import ContextsBuilder
from whystall.symbols.names import unknown_in

MAX_LINE = (1 << 31) - 1
# Up to this part of the positive values, the negative ones are corrections that hardly change a share.
_MAX_CANCELLED = 0.05


class Call(NamedTuple):
    """One frame of a stack. `line` is the line that it has reached, and `first_line` its definition."""

    function: str
    module: str = ""
    file: str = ""
    first_line: int = 0
    line: int = 0
    inlined: bool = False


def steps_of(tree: ContextsBuilder, call: Call) -> list[int]:
    """Give the steps for `ContextsBuilder.path` that enter a call, and reach its line if that is known."""
    function, module, file, first_line, line, inlined = call
    function = function or unknown_in(module)
    kind = Kind.INLINED if inlined else Kind.CALL
    steps = [tree.step(kind, function, file, valid_line(first_line), module)]
    if file and valid_line(line):
        steps.append(tree.step(Kind.LINE, function, file, line, module))
    return steps


def check_depth(file: Input, frames: int) -> None:
    if frames > limits.TREE_DEPTH:
        raise file.error(f"a stack is deeper than the limit of {limits.TREE_DEPTH:,} levels")


def valid_line(line: int) -> int:
    """Give 0, which means unknown, for a number that cannot be a line."""
    return line if 0 < line <= MAX_LINE else 0


def with_distinct_names(calls: Sequence[Call]) -> list[Call]:
    """Add its file to the name of a function, such as `__init__`, that several files define."""
    files = defaultdict(set)
    for call in calls:
        if call.file:
            files[call.function].add(call.file)
    return [
        call._replace(function=f"{call.function} ({call.file})")
        if call.file and len(files[call.function]) > 1
        else call
        for call in calls
    ]


def add_metric(builder: ProfileBuilder, name: str, unit: str, entries: Entries, tracks: Sequence[int]) -> str:
    """Add a metric that these tracks measured, and return the name of the one to show for it.

    Shares of a net total can be of any size and sign. So a difference also gets its increase and its
    decrease as metrics, and one of those is shown.
    """
    _add_entries(builder, name, unit, entries, tracks)
    if not (entries.value < 0).any():
        return name
    net = sum_by(entries.context, entries.value, 0)
    if -net[net < 0].sum() <= _MAX_CANCELLED * net[net > 0].sum():
        return name
    for part, sign in (("increase", 1), ("decrease", -1)):
        values = np.where(sign * net[entries.context] > 0, sign * entries.value, 0)
        _add_entries(builder, f"{name}_{part}", unit, entries._replace(value=values), tracks)
    return f"{name}_increase" if (net > 0).any() else f"{name}_decrease"


def difference_warnings(name: str, shown: str) -> list[ProfileWarning]:
    """Explain the metric that `add_metric` chose to show, if it is not the recorded one."""
    message = (
        f"{name} has negative values, as a difference of two profiles does. {name}_increase has the stacks "
        f"that grew, {name}_decrease those that shrank, and `--metric {name}` gives the net change. "
        "`whystall diff` compares the profiles themselves."
    )
    return [] if shown == name else [ProfileWarning("difference", message)]


def _add_entries(
    builder: ProfileBuilder, name: str, unit: str, entries: Entries, tracks: Sequence[int]
) -> None:
    builder.metric(name, unit)
    order = np.argsort(entries.track, kind="stable")
    _, *rows_by_track = np.split(order, entries.track[order].searchsorted(tracks))
    for track, rows in zip(tracks, rows_by_track, strict=True):
        builder.add(name, track, entries.context[rows], entries.value[rows])
