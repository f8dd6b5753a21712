"""What the tools that fold stacks write into a frame beside its function."""

import re
from collections import defaultdict
from collections.abc import Iterable

from whystall.readers.sites import Function, Site
from whystall.symbols.names import demangle

_KERNEL = "[kernel]"
# Kernel, inlined, compiled just in time, waker, and async-profiler's two lower tiers
_ANNOTATED = re.compile(r"(?P<frame>.+?)(?P<marks>(?:_\[[kijw01]\]){1,3})")
_FILE, _LINE = r"(?P<file>[^():]*\.\w+|\w:[^:]*\.\w+|<[^<>]*>)", r"(?P<line>[0-9]{1,9})"
_SPELLINGS = [
    # DTrace and macOS's sample
    re.compile(r"(?P<module>[\w.+-]+)`(?P<name>.+?)(?:\+0x[0-9a-f]+)?"),
    # py-spy
    re.compile(rf"(?P<name>.+) \({_FILE}:{_LINE}\)"),
    re.compile(r"(?P<name>.+) \((?:(?P<file>[^()]*\.pyx?)|(?P<module>[^()\s]*\.so[.0-9]*))\)"),
    # rbspy
    re.compile(rf"(?P<name>.+) - {_FILE}:{_LINE}"),
    # Austin
    re.compile(rf"(?P<file>.*\.py|<[^<>]*>):(?P<name>[^:]+):{_LINE}"),
]
_MAY_HAVE_A_PLACE = re.compile(r"`|\)$|:[0-9]+$")
_LONGEST_WITH_A_PLACE = 2000


def sites_of(frames: Iterable[str]) -> dict[str, Site]:
    """Functions of one name in several files, such as `__init__`, have their file in their name."""
    sites = {frame: _site(frame.strip()) for frame in frames}
    files = defaultdict(set)
    for function, _, _ in sites.values():
        if function.file:
            files[function.name].add(function.file)
    for frame, site in sites.items():
        function = site.function
        if function.file and len(files[function.name]) > 1:
            name = f"{function.name} ({function.file})"
            sites[frame] = site._replace(function=function._replace(name=name))
    return sites


def _site(frame: str) -> Site:
    annotated = _ANNOTATED.fullmatch(frame) if frame.endswith("]") else None
    frame, marks = annotated.groups() if annotated else (frame, "")
    parts: dict[str, str] = {}
    if len(frame) <= _LONGEST_WITH_A_PLACE and _MAY_HAVE_A_PLACE.search(frame):
        found = next(filter(None, (spelling.fullmatch(frame) for spelling in _SPELLINGS)), None)
        parts = found.groupdict("") if found else {}
    module = parts.get("module") or (_KERNEL if "k" in marks else "")
    function = Function(demangle(parts.get("name", frame)), module, parts.get("file", ""))
    return Site(function, int(parts.get("line", 0)), inlined="i" in marks)
