"""One file's samples, as columns."""

from collections import Counter, defaultdict
from itertools import count
from typing import NamedTuple

import numpy as np

from whystall.profile import ROOT
from whystall.profile.arrays import Floats, Ints
from whystall.readers.pprof.labels import Labels, labels_of, tracks_of
from whystall.readers.pprof.tables import Tables
from whystall.readers.sites import SiteTree

_UNITS = {"nanosecond": "ns", "microsecond": "us", "millisecond": "ms", "second": "s", "count": "events"}
# A byte names a location, which may stand for any number of inlined calls.
_FREE_FRAMES, _FRAMES_FOR_A_BYTE = 1 << 16, 8


class Samples(NamedTuple):
    units: dict[str, str]
    """By metric, in the order of the columns of `values`."""
    tracks: list[Labels]
    track: Ints
    context: Ints
    values: Floats


def read_samples(tables: Tables, tree: SiteTree) -> Samples:
    units, samples = _units(tables), tables.message.sample
    if not samples:
        raise tables.file.error("the pprof profile holds no samples. Profile for longer, or while it is busy")
    label_sets, label_set, values = defaultdict[Labels, int](count().__next__), [], []
    for sample in samples:
        if len(sample.value) != len(units):
            raise tables.damage(f"it has {len(units)} sample types, and a sample of {len(sample.value)}")
        values += sample.value
        label_set.append(label_sets[labels_of(sample.label, tables)])
    tracks = defaultdict[Labels, int](count().__next__)
    track = np.array([tracks[labels] for labels in tracks_of(list(label_sets))])[label_set]
    table = np.array(values, dtype=np.float64).reshape(len(samples), len(units))
    return Samples(units, list(tracks), track, _contexts(tables, tree), table)


def _units(tables: Tables) -> dict[str, str]:
    units, seen = {}, Counter[str]()
    for kind in tables.message.sample_type:
        name, unit = tables.string(kind.type) or "value", tables.string(kind.unit) or "count"
        seen[name] += 1
        name = name if seen[name] == 1 else f"{name} #{seen[name]}"
        units[name] = _UNITS.get(unit.lower().removesuffix("s"), unit)
    if not units:
        raise tables.damage("it has no sample types")
    return units


def _contexts(tables: Tables, tree: SiteTree) -> Ints:
    most = _FREE_FRAMES + _FRAMES_FOR_A_BYTE * len(tables.file.data)
    callees: dict[tuple[int, int], int] = {}
    contexts, entered = [], 0
    for sample in tables.message.sample:
        context = ROOT
        for location in sample.location_id[::-1]:
            step = (context, location)
            if step not in callees:
                entered += len(sites := tables.sites(location))
                if entered > most:
                    raise tables.file.error(
                        f"its inlined calls exceed the limit of {_FRAMES_FOR_A_BYTE} frames for each byte"
                    )
                for site in sites:
                    context = tree.enter(context, site)
                callees[step] = context
            context = callees[step]
        contexts.append(context)
    return np.array(contexts, dtype=np.int64)
