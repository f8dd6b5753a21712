"""Reads the pages of the manual."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```\n", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    text: str


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page, *languages):
    found = map(Block._make, FENCED.findall(text_of(page)))
    return [block for block in found if not languages or block.language in languages]


def unprinted(quoted, printed):
    """The lines of an excerpt that the output lacks."""
    return [line for line in quoted.splitlines() if line != "…" and line not in printed]
