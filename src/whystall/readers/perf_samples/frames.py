"""Turns what perf printed into the frames of the profile."""

from collections.abc import Sequence
from typing import NamedTuple

from whystall.profile import Frame
from whystall.readers.perf_samples.stacks import Site
from whystall.symbols.names import UNKNOWN, demangle, unknown_in


class Call(NamedTuple):
    """Frames at one address, outermost first."""

    module: str
    frames: tuple[Frame, ...]


def as_printed(site: Site) -> Call:
    return Call(site.module, (Frame(_name(site), site.file, site.line, site.inlined),))


def with_lines(site: Site, found: Sequence[Frame], *, is_return: bool) -> Call:
    """`found` is what the debug information has at the site. Without any, a symbolizer guesses names."""
    if not any(frame.line for frame in found):
        return as_printed(site)
    outer, *inlined = found
    # Of a function's aliases, the user knows the one that perf shows. But a call that ends a function
    # returns to beyond it.
    is_misnamed = site.symbol == UNKNOWN or (is_return and site.starts_symbol)
    name = outer.function if is_misnamed and outer.function else _name(site)
    inlined = [frame._replace(function=frame.function or UNKNOWN) for frame in inlined]
    return Call(site.module, (outer._replace(function=name), *inlined))


def _name(site: Site) -> str:
    return unknown_in(site.module) if site.symbol == UNKNOWN else demangle(site.symbol)
