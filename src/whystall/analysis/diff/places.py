"""The same line, function or call on both sides."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from whystall.analysis.diff.results import RowChange
from whystall.analysis.diff.sides import Side
from whystall.analysis.results import Line
from whystall.analysis.scan import Scanner
from whystall.analysis.views.view import Request, build_view
from whystall.symbols.names import file_name, short_name

Path = tuple[str, ...]


class LinePair(NamedTuple):
    before: Line | None
    after: Line | None


def pair_lines(before: Sequence[Line], after: Sequence[Line]) -> list[LinePair]:
    """By text, so that lines which moved are found, and in order where a text repeats. Else by number."""
    pairs, left, right = list[LinePair](), _in_order(before), _in_order(after)
    keys: list[Callable[[Line], Hashable]] = [
        lambda row: row.text and (file_name(row.file or ""), "".join(row.text.split())),
        lambda row: row.text and "".join(row.text.split()),
        lambda row: (file_name(row.file or ""), row.line or short_name(row.function or "")),
        lambda row: row.line is None,
    ]
    for key in keys:
        waiting = defaultdict(list)
        for row in reversed(right):
            waiting[key(row)].append(row)
        found = [LinePair(row, waiting[key(row)].pop()) for row in left if key(row) and waiting[key(row)]]
        taken = {id(row) for pair in found for row in pair}
        left, right = ([row for row in rows if id(row) not in taken] for rows in (left, right))
        pairs += found
    return pairs + [LinePair(row, None) for row in left] + [LinePair(None, row) for row in right]


def line_changes(pairs: Sequence[LinePair], before: Side, after: Side) -> Iterator[RowChange]:
    for old, new in pairs:
        row = new or old
        assert row
        name = (
            f"{file_name(row.file)}:{row.line}"
            if row.file
            else f"(no line) in {short_name(row.function or '')}"
        )
        shares = old.share if old else 0, new.share if new else 0
        yield _change(
            name.removesuffix(" in "),
            row.file,
            row.line,
            shares,
            before,
            after,
            line_before=old.line if old else None,
            text=row.text,
        )


def function_changes(before: Side, after: Side) -> Iterator[RowChange]:
    """Each without its calls."""
    old, new = (_functions(side) for side in (before, after))
    for name in dict.fromkeys([*old, *new]):
        yield _change(name, None, None, (old.get(name, 0), new.get(name, 0)), before, after)


def call_changes(before: Side, after: Side) -> list[RowChange]:
    """Each with what it calls, and before those. Calls match if the names on their paths do."""
    old, new = (_calls(side) for side in (before, after))
    return [
        _change(
            path[-1], None, None, (old.get(path, 0), new.get(path, 0)), before, after, depth=len(path) - 1
        )
        for path in sorted(old.keys() | new.keys() if old and new else ())
    ]


def _change(
    name: str,
    file: str | None,
    line: int | None,
    shares: tuple[float, float],
    before: Side,
    after: Side,
    *,
    line_before: int | None = None,
    text: str | None = None,
    depth: int | None = None,
) -> RowChange:
    old, new = (
        side.seconds and share * side.seconds for side, share in zip((before, after), shares, strict=True)
    )
    return RowChange(name, file, line, old, new, *shares, line_before, text, depth)


def _in_order(lines: Sequence[Line]) -> list[Line]:
    return sorted(lines, key=lambda row: (row.file or "", row.line or 0))


def _functions(side: Side) -> dict[str, float]:
    shares = defaultdict[str, float](float)
    for row in side.result.hot_functions or side.result.lines:
        shares[row.function or "(no function)"] += row.share
    return shares


def _calls(side: Side) -> dict[Path, float]:
    if side.result.kind != "program" or not side.result.hot_path:
        return {}
    request = Request(view="top-down", metric=side.result.line_metric)
    view, shares, path = (
        build_view(Scanner(side.profile, side.subject.tracks), request),
        defaultdict[Path, float](float),
        list[str](),
    )
    for row in view.rows:
        path[row.depth :] = [row.name]
        shares[tuple(path)] += (row.inclusive or 0) / (view.total or 1)
    return shares
