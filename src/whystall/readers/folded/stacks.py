"""Finds a file's stacks among other text, and sums those that repeat."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from whystall.inputs import Input
from whystall.readers.folded.lines import (
    is_one_symbol,
    is_prompt,
    is_silent,
    is_surely_a_stack,
    may_be_a_stack,
    split,
)


class Stacks(NamedTuple):
    counts: dict[str, dict[str, float]]
    """By metric, and then by stack."""
    unread: list[tuple[int, str]]
    """Lines that were left out, and may be stacks. With their numbers."""


def read_stacks(file: Input) -> Stacks:
    lines = file.text().split("\n")
    start, end = _extent(lines)
    rows, unread = [], []
    for number, line in enumerate(lines[start:end], start + 1):
        stack, _, count = line.rpartition(" ")
        # The usual line needs none of the slower checks.
        if count.isdecimal() and len(count) < 20 and ";" in stack and " " not in stack:
            rows.append((stack, float(count)))
        elif is_silent(line):
            continue
        elif (found := split(line)) and not is_prompt(line):
            rows.append(found)
        else:
            unread.append((number, line))
    for number in (*range(start), *range(end, len(lines))):
        line = lines[number]
        is_doubtful = is_one_symbol(line) or (number in (start - 1, end) and may_be_a_stack(line))
        if (";" in line or is_doubtful) and not is_silent(line) and not is_prompt(line):
            unread.append((number + 1, line))
    return Stacks(_columns(rows), sorted(unread))


def _extent(lines: Sequence[str]) -> tuple[int, int]:
    """From the first stack of several frames to the last, with the counts that adjoin them."""
    numbers = range(len(lines))
    first = next((n for n in numbers if is_surely_a_stack(lines[n])), None)
    if first is None:
        return 0, len(lines)
    end = next(n for n in reversed(numbers) if is_surely_a_stack(lines[n])) + 1
    return first - _adjoining(lines[:first][::-1]), end + _adjoining(lines[end:])


def _adjoining(outwards: Sequence[str]) -> int:
    """How many of the lines on one side are stacks too. Beside other output, they must look like them."""
    if all(is_silent(line) or may_be_a_stack(line) for line in outwards):
        return len(outwards)
    counted = takewhile(may_be_a_stack, outwards)
    return len(list(takewhile(lambda line: ";" in line or is_one_symbol(line), counted)))


def _columns(rows: Sequence[tuple[str, float]]) -> dict[str, dict[str, float]]:
    """A differential file has two counts on every line. Otherwise a number before the count is in a name."""
    earlier = list(takewhile(bool, (split(stack) for stack, _ in rows)))
    if not rows or len(earlier) < len(rows):
        return {"samples": _summed(rows)}
    before = list(filter(None, earlier))
    after = ((stack, count) for (stack, _), (_, count) in zip(before, rows, strict=True))
    return {"after": _summed(after), "before": _summed(before)}


def _summed(rows: Iterable[tuple[str, float]]) -> dict[str, float]:
    sums = defaultdict[str, float](float)
    for stack, count in rows:
        sums[stack] += count
    return sums
