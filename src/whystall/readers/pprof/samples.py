"""One file's samples, as columns."""

from collections import Counter, defaultdict
from itertools import count
from typing import NamedTuple

import numpy as np

from whystall.profile.arrays import Floats, Ints
from whystall.profile.contexts import ContextsBuilder
from whystall.readers.pprof.labels import Labels, labels_of, tracks_of
from whystall.readers.pprof.stacks import contexts_of
from whystall.readers.pprof.tables import Tables

_UNITS = {"nanosecond": "ns", "microsecond": "us", "millisecond": "ms", "second": "s", "count": "events"}


class Samples(NamedTuple):
    units: dict[str, str]
    """By metric, in the order of the columns of `values`."""
    tracks: list[Labels]
    track: Ints
    context: Ints
    values: Floats


def read_samples(tables: Tables, tree: ContextsBuilder) -> Samples:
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
    return Samples(units, list(tracks), track, contexts_of(tables, tree), table)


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
