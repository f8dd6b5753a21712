"""Reads a version 4 database, as the FORMATS.md in each one specifies it.

meta.db has the metrics and the tree of contexts. profile.db has a sparse block of values for each thread,
which stays in the file until a view asks for that thread.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from whystall.errors import InputError
from whystall.limits import Allowance
from whystall.profile import ROOT, Contexts, ProfileWarning
from whystall.profile.arrays import Floats, Ints, are_amounts
from whystall.readers.exclusive import DOUBLE_PRECISION, Exclusive
from whystall.readers.hpctoolkit import find_member
from whystall.readers.hpctoolkit.binary_file import BinaryFile
from whystall.readers.hpctoolkit.database import Database, StoredMetric
from whystall.readers.hpctoolkit.meta_db import NOT_IN_TREE, MetaDb, MetricIds
from whystall.readers.run_files import run_name

_PROFILE_INFOS = 0
_VALUE = np.dtype([("metric", "<u2"), ("value", "<f8")])
_CONTEXT_INDEX = np.dtype([("context", "<u4"), ("start", "<u8")])
_PROFILE_FLAGS_OFFSET, _IS_SUMMARY = 0x28, 1
_IDENTIFIER_SIZE = 16

# Each metric is searched for in all of each profile.
_FREE_SEARCHES, _MAX_SEARCHES_PER_BYTE = 1 << 22, 4


def read(folder: Path) -> Database:
    meta = MetaDb(folder)
    profiles = _ProfileDb(folder, meta.label_names, len(meta.metrics))
    tree, context_of_id = meta.read_tree()
    exclusive = Exclusive(tree, DOUBLE_PRECISION)

    def read_track(metric: MetricIds, track: int) -> tuple[Ints, Floats]:
        ids, values = profiles.values(track, metric.in_threads)
        contexts = context_of_id.take(ids, mode="clip").astype(np.int64)
        if not metric.is_inclusive:
            return np.maximum(contexts, ROOT), values
        # The value of a context that is not in the tree is in that of its parent too.
        listed = contexts != NOT_IN_TREE if NOT_IN_TREE in contexts else slice(None)
        contexts, own = exclusive(contexts[listed], values[listed])
        if len(own) and own.min() < -1e-6 * values.max():
            raise InputError(str(folder / "profile.db"), "it does not fit meta.db: parts exceed their whole")
        return contexts, own

    nonzero = profiles.nonzero_summary_ids()
    metrics = {
        name: StoredMetric(partial(read_track, ids), not ids.of_sums or not nonzero.isdisjoint(ids.of_sums))
        for name, ids in meta.metrics.items()
    }
    derived, warnings = dict[str, str](), list[ProfileWarning]()
    if path := find_member(folder / "metrics", "default.yaml"):
        # YAML and formulas are slow to import.
        from whystall.readers.hpctoolkit.taxonomy import read_derived_metrics

        derived, warnings = read_derived_metrics(path)
    name = meta.title or run_name(folder)
    return Database(name, folder, tree, profiles.labels, metrics, derived, [*_unnamed_calls(tree), *warnings])


def _unnamed_calls(tree: Contexts) -> Iterator[ProfileWarning]:
    is_address = np.array(["+0x" in name for name in tree.strings])[tree.function[tree.is_frame]]
    if is_address.sum() > len(is_address) / 2:
        yield ProfileWarning(
            "no-lines",
            "Most calls are known only by an address, so one function may have many rows. "
            "Run `hpcstruct` before `hpcprof`, or use `whystall top --by module`.",
        )


class _ProfileInfo(NamedTuple):
    """Where one profile's values lie, with the index that says which of them belong to which context."""

    value_count: int
    values_start: int
    context_count: int
    index_start: int
    identifiers: int
    flags: int = 0


class _ProfileDb:
    def __init__(self, folder: Path, label_names: Sequence[str], metric_count: int) -> None:
        self._file = file = BinaryFile(folder, "profile.db", format_id=b"prof", footer=b"_prof.db")
        start, count, stride = file.unpack("QIB", file.section(_PROFILE_INFOS))
        # Early files end before the flags, and have no summary but the first profile.
        layout = "QQI4xQQI" if stride > _PROFILE_FLAGS_OFFSET else "QQI4xQQ"
        profiles = [_ProfileInfo(*row) for row in file.table(layout, start, count, stride)]
        sizes = (
            p.value_count * _VALUE.itemsize + p.context_count * _CONTEXT_INDEX.itemsize for p in profiles
        )
        if sum(sizes) > len(file):
            raise file.damaged("its profiles declare more values than it holds")
        limit = _FREE_SEARCHES + _MAX_SEARCHES_PER_BYTE * len(file)
        Allowance(limit, "metrics times profiles", file.damaged).spend(metric_count * len(profiles))

        self._summary = profiles[0] if profiles else _ProfileInfo(0, 0, 0, 0, 0)
        threads = [
            (self._read_labels(profile.identifiers, label_names), profile)
            for profile in profiles[1:]
            if not profile.flags & _IS_SUMMARY
        ]
        threads.sort(key=lambda thread: _logical_position(thread[0]))
        self.labels = [{name: str(number) for name, number in labels.items()} for labels, _ in threads]
        self._threads = [profile for _, profile in threads]

    def values(self, track: int, metric_id: int) -> tuple[Ints, Floats]:
        """Give the ids of the contexts that have a value, in rising order, and the values."""
        file, profile = self._file, self._threads[track]
        values = file.array(_VALUE, profile.values_start, profile.value_count)
        index = file.array(_CONTEXT_INDEX, profile.index_start, profile.context_count)
        # A start that is out of range becomes negative, or exceeds the last bound.
        bounds = np.concatenate([index["start"].astype(np.int64), [profile.value_count]])
        starts, ends, ids = bounds[:-1], bounds[1:], index["context"].astype(np.int64)
        if bounds[0] or (ends < starts).any() or (ids[1:] <= ids[:-1]).any():
            raise file.damaged(f"the index at {profile.index_start:,} is out of order or out of range")
        rows = np.flatnonzero(values["metric"] == metric_id)
        # The values are not aligned, and `take` reads such values several times faster than indexing does.
        amounts = values["value"].take(rows)
        if not are_amounts(amounts):
            raise file.damaged(
                f"a value in the block at {profile.values_start:,} is not a number, or far too large"
            )
        return ids.repeat(ends - starts)[rows], amounts

    def nonzero_summary_ids(self) -> set[int]:
        values = self._file.array(_VALUE, self._summary.values_start, self._summary.value_count)
        return set(values["metric"][values["value"] != 0].tolist())

    def _read_labels(self, offset: int, names: Sequence[str]) -> dict[str, int]:
        (count,) = self._file.unpack("H", offset)
        rows = self._file.table("B3xI", offset + 8, count, _IDENTIFIER_SIZE)
        return {names[kind] if kind < len(names) else f"kind{kind}": number for kind, number in rows}


def _logical_position(labels: Mapping[str, int]) -> list[int]:
    """Threads are ordered by rank, thread and stream, wherever they ran."""
    return [number for name, number in labels.items() if name not in ("node", "core")]
