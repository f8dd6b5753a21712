"""Which of a program's own lines its cost in the system's libraries and kernel comes from."""

import re
from typing import NamedTuple

import numpy as np

from whystall.profile import Contexts
from whystall.profile.arrays import Floats, Mask, sum_by

_SYSTEM_MODULE = re.compile(r"(/usr)?/lib(32|64)?/|\[kernel|\[vdso")


class LibraryCall(NamedTuple):
    function: str
    """The one through which the library is entered."""
    file: str
    line: int
    cost: float


def in_system(contexts: Contexts) -> Mask:
    modules = np.unique(contexts.module).tolist()
    return np.isin(contexts.module, [m for m in modules if _SYSTEM_MODULE.match(contexts.strings[m])])


def library_calls(contexts: Contexts, exclusive: Floats) -> list[LibraryCall]:
    """Largest first. What a library calls back in the program is not the library's cost."""
    is_system = in_system(contexts)
    entry = contexts.nearest(is_system & ~is_system[contexts.parent])
    by_entry = sum_by(entry, exclusive * is_system, len(contexts))
    costs: dict[tuple[str, str, int], float] = {}
    for context in np.flatnonzero(by_entry).tolist():
        file, line = contexts.call_site(contexts.parent[context])
        if file and line:
            key = contexts.strings[contexts.function[context]], file, line
            costs[key] = costs.get(key, 0) + float(by_entry[context])
    return sorted((LibraryCall(*key, cost) for key, cost in costs.items()), key=lambda call: -call.cost)
