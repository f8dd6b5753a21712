"""Puts the samples' stacks into the tree of contexts."""

from functools import cache

import numpy as np

from whystall.profile import ROOT, Kind
from whystall.profile.arrays import Ints
from whystall.profile.contexts import ContextsBuilder
from whystall.readers.pprof.tables import Call, Tables

_LINES = range(1, 1 << 31)
# A byte names a location, which may stand for any number of inlined calls.
_FREE_FRAMES, _FRAMES_FOR_A_BYTE = 1 << 16, 8


def contexts_of(tables: Tables, tree: ContextsBuilder) -> Ints:
    """For each sample, the context in which its stack ends."""

    @cache
    def expand(location: int) -> tuple[int, list[int]]:
        calls = tables.calls(location)
        return len(calls), _steps(calls, tree)

    frames_left = _FREE_FRAMES + _FRAMES_FOR_A_BYTE * len(tables.file.data)
    callees: dict[int, int] = {}
    contexts = []
    for sample in tables.message.sample:
        context = ROOT
        for location in sample.location_id[::-1]:
            key = location << 32 | context
            if key not in callees:
                frames, steps = expand(location)
                frames_left -= frames
                if frames_left < 0:
                    raise tables.file.error(
                        f"its inlined calls exceed the limit of {_FRAMES_FOR_A_BYTE} frames for each byte"
                    )
                callees[key] = tree.path(steps, context)
            context = callees[key]
        contexts.append(context)
    return np.array(contexts, dtype=np.int64)


def _steps(calls: list[Call], tree: ContextsBuilder) -> list[int]:
    steps: list[int] = []
    for function, module, file, first_line, line in calls:
        kind = Kind.INLINED if steps else Kind.CALL
        steps.append(tree.step(kind, function, file, first_line if first_line in _LINES else 0, module))
        if file and line in _LINES:
            steps.append(tree.step(Kind.LINE, function, file, line, module))
    return steps
