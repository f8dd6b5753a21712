"""Reads the body of a sample: its call chain, or the one frame at the end of its first line."""

import re
from functools import lru_cache
from typing import NamedTuple

from whystall.symbols.names import UNKNOWN

_INLINED = " (inlined)"
_CACHED_BODIES, _CACHED_LINES = 1 << 13, 1 << 16

_FRAME = re.compile(r"\s*+(?P<address>[0-9a-f]{1,16})(?P<rest> .*)?")
_MODULE = re.compile(r"(?P<symbol>.*) \((?P<module>\.{0,2}/.*?|[^ ()]+?)(?:\+0x[0-9a-f]+)?\)")
_SYMBOL = re.compile(r"(?P<name>.*?)(?:\+0x(?P<offset>[0-9a-f]+))?")
_SOURCE_LINE = re.compile(
    r"  (?=\S)(?:(?P<file>.*):(?P<line>\d{1,9}|\?)(?: \(discriminator \d+\))?|\S+(?:\[[0-9a-f]+\]|\+\d+))"
)
# An address has 16 columns. Other fields may stand before it, and after its module.
_ADDRESS_FIELD = re.compile(r"(?<! )(?=[ 0-9a-f]{17}) ++[0-9a-f]++(?= |$)")
_UP_TO_MODULE = re.compile(r".*(?P<opening> \()[/\[].*?\)(?= |$)")
_UP_TO_LAST_BRACKET = re.compile(r".*\)(?= |$)")
_PART_OF_A_SAMPLE = re.compile(r"\d\.\d{6,9}:|^(?>.*?\b[0-9a-f]++ )(?>.*?\([/\[]).*\)|^\t[ 0-9a-f]{16}( |$)")


class Site(NamedTuple):
    """A frame as perf printed it."""

    address: int
    symbol: str = UNKNOWN
    module: str = ""
    starts_symbol: bool = False
    file: str = ""
    line: int = 0
    inlined: bool = False


class Stack(NamedTuple):
    sites: tuple[Site, ...]
    """Innermost first."""
    is_chain: bool


class Body(NamedTuple):
    stack: Stack
    unread: tuple[str, ...]
    """Lines that were not understood, and may be parts of samples."""
    messages: tuple[str, ...]
    """Other text, such as perf's warnings."""


def is_part_of_a_sample(line: str) -> bool:
    return bool(_PART_OF_A_SAMPLE.search(line[:4096]))


class BodyParser:
    def __init__(self) -> None:
        self._site = lru_cache(maxsize=_CACHED_LINES)(_site)
        self._sites: dict[Site, Site] = {}
        self._stacks: dict[Stack, Stack] = {}
        self.parse = lru_cache(maxsize=_CACHED_BODIES)(self._parse)

    def _parse(self, body: str) -> Body:
        # Where the header is an empty line, the chain starts at once.
        first, *lines = ("\n" + body if body.startswith("\t") else body).split("\n")
        end = next((n for n, line in enumerate(lines) if not line.strip()), len(lines))
        # Without call chains, no blank line ends a sample.
        leaf = self._leaf(first) if not (end and lines[0].startswith("\t")) else None
        sites, unread, others = self._chain(lines[:end], leaf)
        others += filter(str.strip, lines[end:])
        unread += filter(is_part_of_a_sample, others)
        stack = Stack(tuple(self._sites.setdefault(s, s) for s in _join_inlined(sites)), is_chain=not leaf)
        return Body(self._stacks.setdefault(stack, stack), tuple(unread), tuple(others))

    def _chain(self, lines: list[str], leaf: Site | None) -> tuple[list[Site], list[str], list[str]]:
        """The frames, the lines among them that were not understood, and the lines after them."""
        sites, unread, others = [leaf] if leaf else [], list[str](), list[str]()
        for line in lines:
            may_be_place = sites and line[0] == " "
            if may_be_place and (place := _SOURCE_LINE.fullmatch(line.rstrip().removesuffix(_INLINED))):
                sites[-1] = _placed(sites[-1], place, inlined=line.rstrip().endswith(_INLINED))
            elif not leaf and (site := self._site(line)):
                sites.append(site)
                if others:
                    unread, others = unread + others, []
            elif line.startswith("\t") and not leaf:
                # It keeps its place, so that its cost does not go to its caller.
                sites.append(Site(0))
                unread.append(line)
            else:
                others.append(line)
        return sites, unread, others

    def _leaf(self, text: str) -> Site | None:
        starts = [found.start() for found in _ADDRESS_FIELD.finditer(text) if len(found[0]) > 16]
        # Without a bracket to end on, the pattern would try the whole line for each one that opens.
        if (closed := _UP_TO_LAST_BRACKET.match(text)) and (found := _UP_TO_MODULE.match(closed[0])):
            for start in reversed(starts or [0]):
                if start <= found.start("opening") and _FRAME.fullmatch(text, start, found.end()):
                    return self._site(text[start : found.end()])
        return self._site(text[starts[-1] :]) if starts else None


def _site(line: str) -> Site | None:
    frame = _FRAME.fullmatch(line.rstrip())
    if not frame:
        return None
    address, rest = int(frame["address"], 16), frame["rest"] or ""
    inlined = rest.endswith(_INLINED)
    rest = rest.removesuffix(_INLINED)
    found = _MODULE.fullmatch(rest) if rest.endswith(")") else None
    if not (found or inlined or line[:1].isspace()):
        # A message that starts with a number
        return None
    symbol = _SYMBOL.fullmatch((found["symbol"] if found else rest).strip())
    assert symbol
    module = found["module"] if found and found["module"] != UNKNOWN else ""
    return Site(address, symbol["name"] or UNKNOWN, module, symbol["offset"] == "0", inlined=inlined)


def _placed(site: Site, place: re.Match[str], *, inlined: bool) -> Site:
    is_known = place["file"] not in (None, "", "??") and place["line"] not in ("?", "0")
    site = site._replace(inlined=site.inlined or inlined)
    return site._replace(file=place["file"], line=int(place["line"])) if is_known else site


def _join_inlined(sites: list[Site]) -> list[Site]:
    """An inlined frame is printed without its module, but with the address of the function that holds it.

    perf also marks a real function as inlined if its symbol has another name in the debug information.
    """
    for n in reversed(range(len(sites))):
        if sites[n].inlined:
            is_held = n + 1 < len(sites) and sites[n + 1].address == sites[n].address
            sites[n] = (
                sites[n]._replace(module=sites[n + 1].module) if is_held else sites[n]._replace(inlined=False)
            )
    return sites
