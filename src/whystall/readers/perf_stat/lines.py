"""Undoes what terminals, mail and JSON tools do to perf's lines."""

import re
from collections.abc import Iterator

_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_QUOTE_MARKS = re.compile(r"^ ?(?:> ?)+", re.MULTILINE)
_ODD_BLANK = re.compile("[\u00a0\u2009\u202f\ufeff]")
_WRAPPED = re.compile(r" ?(?:tma_\w+|retiring|bad_speculation\w*|(?:front|back)end_bound\w*)(?:\s+\(.*)?\s*")
_WRAPPED_TO_RUNNING = re.compile(r" ?[A-Za-z][A-Za-z_/ -]*\([^A-Za-z]*%\s*\)\s*")
# Mail wraps the wide lines of a table. A row of its own would begin with a time or a place.
_HEADER_END = re.compile(r"(?:%|retiring|speculation|bound|frontend|backend|bad|tma_\w+)\s*$")
_MORE_HEADER = re.compile(r"(?:[\s%_]|retiring|bad|speculation|frontend|backend|bound|tma_\w++)++")
_MORE_NUMBERS = re.compile(r"(?:\s*+-?\d+[.,]\d\d?%?(?!\S))++\s*")
_ROW_END = re.compile(r"\s-?\d++[.,]\d\d?%?$")
_AFTER_OUTPUT = re.compile(r"(?<=\S) {2,}(?=\d{1,6}\.\d{9}[ ,;]+[^ s])")
_LONGEST = 20_000
"""A longer line is not perf's."""


def lines_of(text: str) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    text = _ODD_BLANK.sub(" ", _QUOTE_MARKS.sub("", _COLOUR.sub("", text)))
    start, held = 0, ""
    for number, line in enumerate(text.split("\n"), 1):
        if _goes_on(held, line):
            held += f" {line}"
        elif line.strip(' \t,;"'):
            yield from _pieces(start, held)
            start, held = number, line
    yield from _pieces(start, held)


def _goes_on(held: str, line: str) -> bool:
    if not line.strip() or len(held) + len(line) >= _LONGEST:
        return False
    is_open_object = held.lstrip(" \t[").startswith("{ ") and "}" not in held
    if held.strip(" \t[") == "{" or is_open_object:
        return line.lstrip().startswith(('"', "}"))
    end = held.rstrip()[-80:]
    if _MORE_HEADER.fullmatch(line) and _HEADER_END.search(end) and not re.search(r"\d[.,]", end):
        return True
    if _MORE_NUMBERS.fullmatch(line) and "#" not in held and _ROW_END.search(end):
        return True
    if "#" in held and not held.rstrip().endswith(")") and _WRAPPED_TO_RUNNING.fullmatch(line):
        return True
    return held.rstrip().endswith(("%", "slots")) and "#" in held and bool(_WRAPPED.fullmatch(line))


def _pieces(number: int, line: str) -> Iterator[tuple[int, str]]:
    if line.lstrip().startswith("[{"):
        pieces = re.split(r"(?<=\}),\s*(?=\{)", line)
    else:
        # An interval's first line follows whatever the program printed without ending its own.
        pieces = _AFTER_OUTPUT.split(line, maxsplit=1)
    return ((number, piece) for piece in pieces if 0 < len(piece) < _LONGEST)
