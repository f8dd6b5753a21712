"""Pieces of Markdown. Names and source come from files, and must stay text."""

import re
from collections.abc import Iterable, Sequence

from whystall.analysis.results import Finding
from whystall.escaping import printable
from whystall.profile import Caveat
from whystall.reports import words

_MOST_WIDTH = 120
INDENT = "&emsp;"


def code(text: str) -> str:
    """In a code span nothing is markup, a link or a mention."""
    plain = words.clipped(text, _MOST_WIDTH)
    fence = "`" * (max(map(len, re.findall("`+", plain)), default=0) + 1)
    return f"{fence} {plain} {fence}" if "`" in plain else f"`{plain}`" * bool(plain)


def prose(text: str) -> str:
    """A sentence of ours that may hold names. Its commands stay code."""
    # A backquote within a word is part of a name.
    parts = re.split(r"((?<![^\s(])`[^`]+`(?![^\s.,;:)]))", printable(text))
    return "".join(part if n % 2 else _escaped(part) for n, part in enumerate(parts))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[int]) -> str:
    """Empty if there are no rows."""
    lines = [[cell.replace("|", "\\|") for cell in row] for row in rows]
    rule = ["--:" if n in numeric else "---" for n in range(len(headings))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, rule, *lines)) if lines else ""


def finding(each: Finding, label: str) -> str:
    place = f" at {code(words.place(each.file, each.line))}" if each.line else ""
    lines = [f"{label} **{prose(each.title)}**{place} ({code(each.rule)}): {words.gain(each.gain)}"]
    lines += filter(None, (code(each.text or ""), prose(each.evidence), prose(each.fix)))
    return "<br>\n   ".join(lines)


def caveats(warnings: Iterable[Caveat]) -> str:
    return "\n".join(f"- {code(each.code)}: {prose(each.message)}" for each in warnings)


def document(blocks: Iterable[str]) -> bytes:
    return ("\n\n".join(filter(None, blocks)) + "\n").encode(errors="replace")


def _escaped(text: str) -> str:
    # A word joiner after these keeps a host from making a mention, a reference or a link of them.
    return re.sub(r"[@#]|:(?=/)|(?<=www)\.", "\\g<0>\u2060", re.sub(r"[\\`*_\[\]<>&~$!]", r"\\\g<0>", text))
