"""Reads folded stacks, which flame graph tools take: `main;solve;dot 120`.

The format has no signature, and people paste it together with prompts and their program's output.
So much of this module tells a stack from other text that happens to end in a number.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np

from whystall.inputs import Input
from whystall.profile import ROOT, Entries, Profile, ProfileBuilder, ProfileWarning, Subject
from whystall.profile.contexts import ContextsBuilder
from whystall.readers.call_stacks import (
    Call,
    add_metric,
    check_depth,
    difference_warnings,
    steps_of,
    with_distinct_names,
)
from whystall.readers.run_files import RECORD_CAUSES, counted, file_label, not_one_run, run_name
from whystall.symbols.names import demangle

FORMATS = "folded stacks, as for flame graphs"

_REMEDIES = {
    "causes": RECORD_CAUSES,
    "line-table": "Folded stacks seldom keep them; give the recording that was folded.",
}
_TWO_COUNTS = ProfileWarning(
    "difference",
    "Every line has two counts, as in a differential flame graph. They are the metrics before and after, "
    "and `--derive change=after-before` gives the change.",
)

# While a line is parsed, this character stands in for a semicolon that is part of a name.
_INNER_SEMICOLON = "\ufdd0"
_IN_ARRAY_TYPE = re.compile(r";(?= [^;\[\]\n]{1,80}\]|[0-9]{1,20}\])")
# py-spy quotes a process's command as it is, with any quotes, semicolons and line ends.
_QUOTED_COMMAND = re.compile(
    r'(?<![^\n;])process [0-9]+:"(?:(?!process [0-9]+:").){0,100000}?"(?=;\S| [0-9]+$)',
    re.DOTALL | re.MULTILINE,
)

_COUNT = re.compile(r"-?(?:[0-9]{1,30}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
_PROMPT = re.compile(
    r"(?:\([^()]*\) )?(?:\[[^\]]*\]|[^\s;]*@[^\s;]*(?: [^\s;]+)?|~[^\s;]*|\S*sh-[0-9.]+)? ?[$%#] |PS .*>"
)
_NOT_IN_A_STACK = re.compile(
    r"[\x00-\x08\x1b]"
    # A log's line starts with a time or a date.
    r"|^[^;]*(?:[0-9]{2}:[0-9]{2}:[0-9]{2}|[0-9]{4}-[0-9]{2}-[0-9]{2})"
    # Prose and code have a blank after a semicolon, and a table has cells that are empty or numbers.
    r"|; |;$|;[-+]?[0-9.,]++$|;[-+]?[0-9]++[.,][0-9]++;|[:=,]$"
)
_BRACKETS = re.compile(r"[<(\[].*[>)\]]")
_SYMBOL = re.compile(r"(?:\.{0,2}/\S+(?: \S+)*|(?:[\w:*&]+ )*[^\s,=]*\(\)[^,=]*|[^\s,=]+(?: \(\))?)(?<![:.])")
_PLAIN_WORDS = re.compile(r"[\w ]+")
# Programs print their results under such labels.
_RESULT_LABEL = re.compile(
    r"(?:\w+ )*(?:checksum|crc|sum|total|results?|answer|count|elapsed|time|seconds|iterations|errors?"
    r"|residual|score|samples|size|seed|version|real|user|sys)(?: is)?",
    re.IGNORECASE,
)
_CHECKED_LINES, _CHECKED_CHARACTERS = 10_000, 80
# With more, it is a text that quotes some stacks.
_MAX_OTHER_LINES_PER_STACK = 4
# Fewer stacks may be in order by chance.
_MIN_SORTED_STACKS = 8
# Stacks that lost their callers seldom outweigh all the others by more.
_MAX_RATIO_OF_LONE_FRAME = 10

# The marks stand for kernel, inlined, compiled just in time, waker, and async-profiler's two lower tiers.
_MARKED_FRAME = re.compile(r"(?P<frame>.+?)(?P<marks>(?:_\[[kijw01]\]){1,3})")
_JAVA_CLASS = re.compile(r"(?:[^;]+\[\]|(?:[a-z][\w$]*[./])*[A-Z][\w$]*)_\[[ik]\]")
_FILE, _LINE = r"(?P<file>[^():]*\.\w+|\w:[^:]*\.\w+|<[^<>]*>)", r"(?P<line>[0-9]{1,9})"
_FRAMES_WITH_A_PLACE = [
    # DTrace and macOS's sample. In .NET, a backtick and a number mark a generic type.
    re.compile(r"(?P<module>[\w.+-]+)`(?!(?!0x)[0-9])(?P<name>.+?)(?:\+0x[0-9a-f]+)?"),
    # py-spy
    re.compile(rf"(?P<name>.+) \({_FILE}:{_LINE}\)"),
    re.compile(r"(?P<name>.+) \((?:(?P<file>[^()]*\.pyx?)|(?P<module>[^()\s]*\.so[.0-9]*))\)"),
    # rbspy
    re.compile(rf"(?P<name>.+) - {_FILE}:{_LINE}"),
    # Austin
    re.compile(rf"(?P<file>.*\.py|<[^<>]*>):(?P<name>[^:]+):{_LINE}"),
]
_MAY_HAVE_A_PLACE = re.compile(r"`|\)$|:[0-9]+$")
_MAX_LENGTH_WITH_A_PLACE = 2000


class _Stacks(NamedTuple):
    counts: dict[str, dict[str, float]]
    """The first key is the metric, and the second the stack."""
    warnings: list[ProfileWarning]


def recognizes(file: Input) -> bool:
    head = "\n".join(file.head().split("\n", _CHECKED_LINES)[:_CHECKED_LINES])
    lines = [line for line in _lines_of(head) if not _is_comment(line) and not _is_prompt(line)]
    sure = [number for number, line in enumerate(lines) if _is_surely_a_stack(line)]
    if not sure:
        return _are_single_frames(lines)
    with_semicolons = [line for line in lines if ";" in line]
    # A table has a header, and as many cells in every row.
    if not _split_count(with_semicolons[0]) and len({line.count(";") for line in with_semicolons}) == 1:
        return False
    between = lines[sure[0] : sure[-1] + 1]
    return (
        2 * len(sure) >= len(with_semicolons)
        and 3 * sum(1 for line in between if _split_count(line)) >= 2 * len(between)
        and sum(1 for line in lines if not _split_count(line)) <= _MAX_OTHER_LINES_PER_STACK * len(sure)
    )


def read(files: Sequence[Input]) -> Profile:
    builder, parts = ProfileBuilder(), [_read_stacks(file) for file in files]
    metrics = list(parts[0].counts)
    for file, part in zip(files, parts, strict=True):
        if list(part.counts) != metrics:
            raise not_one_run(file, f"only one of it and {files[0].name} has two counts on every line")
        builder.warnings += part.warnings
    tracks = [builder.track(file_label(file, files)) for file in files]
    stacks = [stack for part in parts for stack in part.counts[metrics[0]]]
    track = np.repeat(tracks, [len(part.counts[metrics[0]]) for part in parts])
    context = np.array(_add_stacks(builder.contexts, stacks), dtype=np.int64)
    shown = []
    for metric in metrics:
        values = np.array([count for part in parts for count in part.counts[metric].values()])
        shown.append(add_metric(builder, metric, "events", Entries(track, context, values), tracks))
    builder.main_metrics = shown
    if len(metrics) > 1:
        builder.warnings.append(_TWO_COUNTS)
    builder.warnings += difference_warnings(metrics[0], shown[0])
    name = run_name(files[0].name)
    builder.subjects.append(Subject(name, "program", None, np.array(tracks), "cpu", _REMEDIES))
    return builder.build()


# Finding the stacks in a file


def _read_stacks(file: Input) -> _Stacks:
    lines = _lines_of(file.text())
    start, end = _extent_of_stacks(lines)
    rows: dict[int, tuple[str, float]] = {}
    unread = []
    for number, line in enumerate(lines[start:end], start):
        stack, _, count = line.rpartition(" ")
        # The usual line needs none of the slower checks.
        if count.isdecimal() and len(count) < 20 and ";" in stack and " " not in stack:
            rows[number] = stack, float(count)
        elif _is_comment(line):
            continue
        elif (row := _split_count(line)) and not _is_prompt(line):
            rows[number] = row
        else:
            unread.append(number)
    has_other_text = bool(unread) or any(
        not _is_comment(line) or _is_prompt(line) for line in (*lines[:start], *lines[end:])
    )
    for number in _program_output(rows, has_other_text=has_other_text):
        unread.append(number)
        del rows[number]
    unread += _doubtful_lines_outside(lines, start, end)
    check_depth(file, 1 + max((stack.count(";") for stack, _ in rows.values()), default=0))
    warnings = [_unread_warning(file, lines, unread)] if unread else []
    return _Stacks(_counts_by_metric(list(rows.values())), warnings)


def _lines_of(text: str) -> list[str]:
    """Split a text into lines in which every semicolon separates two frames."""
    if "process " in text:
        text = _QUOTED_COMMAND.sub(
            lambda found: found[0].replace(";", _INNER_SEMICOLON).replace("\n", " "), text
        )
    return _IN_ARRAY_TYPE.sub(_INNER_SEMICOLON, text).split("\n")


def _extent_of_stacks(lines: Sequence[str]) -> tuple[int, int]:
    """Reach from the first stack of several frames to the last, and over the stacks that adjoin them."""
    numbers = range(len(lines))
    first = next((number for number in numbers if _is_surely_a_stack(lines[number])), None)
    if first is None:
        return 0, len(lines)
    end = next(number for number in reversed(numbers) if _is_surely_a_stack(lines[number])) + 1
    return first - _count_adjoining(lines[:first][::-1]), end + _count_adjoining(lines[end:])


def _count_adjoining(outwards: Sequence[str]) -> int:
    """Count the lines on one side that are stacks too. Beside other output, they must look like stacks."""
    if all(_is_comment(line) or _may_be_a_stack(line) for line in outwards):
        return len(outwards)
    with_counts = takewhile(_may_be_a_stack, outwards)
    return len(list(takewhile(lambda line: ";" in line or _is_one_symbol(line), with_counts)))


def _doubtful_lines_outside(lines: Sequence[str], start: int, end: int) -> Iterator[int]:
    for number in (*range(start), *range(end, len(lines))):
        line = lines[number]
        adjoins = number in (start - 1, end) and _may_be_a_stack(line)
        if (
            (adjoins or ";" in line or _is_one_symbol(line))
            and not _is_comment(line)
            and not _is_prompt(line)
        ):
            yield number


def _program_output(rows: dict[int, tuple[str, float]], *, has_other_text: bool) -> Iterator[int]:
    """Find the lines such as `checksum 42` that look like a stack of one frame, but do not fit the others.

    A function may well be called `sum`, so such a name needs a second sign.
    """
    deep = {number: row for number, row in rows.items() if ";" in row[0]}
    if not deep or len(deep) == len(rows):
        return
    stacks = [stack for stack, _ in deep.values()]
    roots = {stack.partition(";")[0] for stack in stacks}
    roots_have_places = all(_place_of(root) for root in roots)
    counts_are_whole = all(count.is_integer() for _, count in deep.values())
    is_sorted = len(stacks) >= _MIN_SORTED_STACKS and all(a <= b for a, b in pairwise(stacks))
    first, last = min(deep), max(deep)
    max_count = _MAX_RATIO_OF_LONE_FRAME * sum(count for _, count in deep.values())
    for number in rows.keys() - deep.keys():
        name, count = rows[number]
        if name in roots or not _PLAIN_WORDS.fullmatch(name):
            continue
        breaks_order = (number < first and name > stacks[0]) or (number > last and f"{name};" < stacks[-1])
        if (
            (_RESULT_LABEL.fullmatch(name) and (has_other_text or " " in name or count > max_count))
            or roots_have_places
            or (counts_are_whole and not count.is_integer())
            or (is_sorted and len(roots) == 1 and breaks_order)
        ):
            yield number


def _counts_by_metric(rows: Sequence[tuple[str, float]]) -> dict[str, dict[str, float]]:
    """A differential file has two counts on every line. Otherwise a number before the count is in a name."""
    before, after = [], []
    for text, count in rows:
        if not (row := _split_count(text)):
            return {"samples": _sum_by_stack(rows)}
        before.append(row)
        after.append((row[0], count))
    return {"after": _sum_by_stack(after), "before": _sum_by_stack(before)} if rows else {"samples": {}}


def _sum_by_stack(rows: Iterable[tuple[str, float]]) -> dict[str, float]:
    sums = defaultdict[str, float](float)
    for stack, count in rows:
        sums[stack] += count
    return sums


def _unread_warning(file: Input, lines: Sequence[str], unread: Collection[int]) -> ProfileWarning:
    line = lines[min(unread)].replace(_INNER_SEMICOLON, ";")
    quoted = line.strip() if len(line) <= _CHECKED_CHARACTERS else f"…{line[-_CHECKED_CHARACTERS:].strip()}"
    return ProfileWarning(
        "unread-lines",
        f"{file.name} has {counted(len(unread), 'line')} that could not be read as a stack and its "
        f"count, so totals may be too low. The first is line {min(unread) + 1}: {quoted}",
    )


# Judging one line


def _split_count(line: str) -> tuple[str, float] | None:
    """Split a line into its stack, which may be empty, and its count."""
    stack, blank, count = line.rstrip().replace("\t", " ").rpartition(" ")
    is_count = (count.isascii() and count.isdigit() and len(count) <= 30) or _COUNT.fullmatch(count)
    return (stack.strip(), float(count)) if blank and is_count else None


def _stack_in(line: str) -> str:
    """Give a line without its count, or without both counts of a differential file."""
    row = None if _is_comment(line) or _is_prompt(line) else _split_count(line)
    if not row:
        return ""
    stack, _ = _split_count(row[0]) or row
    return stack


def _is_comment(line: str) -> bool:
    """A blank line counts as a comment too."""
    if not line.strip() or line.lstrip().startswith(("# ", "// ")):
        return True
    return line[0] == "#" and not _split_count(line)


def _is_prompt(line: str) -> bool:
    start = line[:200].partition(";")[0]
    return " " in start and bool(_PROMPT.match(start))


def _may_be_a_stack(line: str) -> bool:
    """Tell whether a line has a count, and not after a label such as "Samples written:"."""
    return bool(_split_count(line)) and not _is_prompt(line) and not _stack_in(line).endswith((":", "="))


def _is_surely_a_stack(line: str) -> bool:
    """Tell whether a line has several frames, and no sign of other text that has a semicolon."""
    stack = ends = _stack_in(line)
    if len(stack) > 2 * _CHECKED_CHARACTERS:
        ends = f"{stack[:_CHECKED_CHARACTERS]}…{stack[-_CHECKED_CHARACTERS:]}"
    if stack.startswith("process "):
        # The command that py-spy quotes may hold anything, a date included.
        ends = ends.rpartition('"')[2]
    return ";" in stack and not _NOT_IN_A_STACK.search(ends)


def _is_one_symbol(line: str) -> bool:
    """Tell whether a count follows the name of a function or a command, and not a sentence."""
    name = _BRACKETS.sub("()", _stack_in(line)[:1000])
    has_a_name = re.search(r"[^\W\d]|\(\)", name)
    return bool(has_a_name and _SYMBOL.fullmatch(name) and not _NOT_IN_A_STACK.search(name))


def _are_single_frames(lines: Sequence[str]) -> bool:
    """Tell a profile without callers from a list of a program's results."""
    if not all(";" not in line and _is_one_symbol(line) for line in lines):
        return False
    return 2 * sum(1 for line in lines if _RESULT_LABEL.fullmatch(_stack_in(line))) < len(lines)


# Turning frames into contexts


def _add_stacks(tree: ContextsBuilder, stacks: Sequence[str]) -> list[int]:
    """Give each stack's context. Many differ only in their last frame, so the rest is walked only once."""
    split_stacks = [stack.rpartition(";") for stack in stacks]
    caller_stacks = dict.fromkeys(callers for callers, _, _ in split_stacks if callers)
    leaves = dict.fromkeys(leaf for _, _, leaf in split_stacks)
    frames = set(leaves)
    for callers in caller_stacks:
        frames.update(callers.split(";"))
    calls = _parse_frames(sorted(frames), classes=leaves if _are_java_classes(leaves) else ())
    steps = {frame: steps_of(tree, call) for frame, call in calls.items()}

    def walk(stack: Sequence[str]) -> int:
        # The outermost frame has no caller in which it could be inlined.
        root = calls[stack[0]]
        path = steps_of(tree, root._replace(inlined=False)) if root.inlined else steps[stack[0]]
        return tree.path(path + [step for frame in stack[1:] for step in steps[frame]])

    caller_contexts = {callers: walk(callers.split(";")) for callers in caller_stacks}
    contexts = []
    for callers, _, leaf in split_stacks:
        if callers:
            contexts.append(tree.path(steps[leaf], caller_contexts[callers]))
        else:
            contexts.append(walk([leaf]) if leaf else ROOT)
    return contexts


def _are_java_classes(leaves: Collection[str]) -> bool:
    """Tell async-profiler's profiles of allocations and locks, in which each stack ends in a class.

    There `_[i]` means inside a thread's allocation buffer and `_[k]` outside it, not inlined and kernel.
    """
    if not all(leaf.endswith(("_[i]", "_[k]")) for leaf in leaves):
        return False
    return 2 * sum(1 for leaf in leaves if _JAVA_CLASS.fullmatch(leaf)) >= len(leaves)


def _parse_frames(frames: Sequence[str], classes: Collection[str]) -> dict[str, Call]:
    calls = [Call(frame.rpartition("_[")[0]) if frame in classes else _parse_frame(frame) for frame in frames]
    return dict(zip(frames, with_distinct_names(calls), strict=True))


def _parse_frame(frame: str) -> Call:
    frame, marks = frame.strip().replace(_INNER_SEMICOLON, ";"), ""
    if frame.endswith("]") and (marked := _MARKED_FRAME.fullmatch(frame)):
        frame, marks = marked.groups()
    place = _place_of(frame)
    return Call(
        demangle(place.get("name", frame)),
        module=place.get("module") or ("[kernel]" if "k" in marks else ""),
        file=place.get("file", ""),
        line=int(place.get("line", 0)),
        inlined="i" in marks,
    )


def _place_of(frame: str) -> dict[str, str]:
    """Split off the file, line or module that some tools write beside a function's name."""
    if len(frame) <= _MAX_LENGTH_WITH_A_PLACE and _MAY_HAVE_A_PLACE.search(frame):
        for spelling in _FRAMES_WITH_A_PLACE:
            if found := spelling.fullmatch(frame):
                return found.groupdict("")
    return {}
