"""profile.db: each thread's sparse values, read in place."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from whystall.limits import Allowance
from whystall.profile.arrays import Floats, Ints, are_amounts
from whystall.readers.hpctoolkit.binary import BinaryFile

_VALUE = np.dtype([("metric", "<u2"), ("value", "<f8")])
_INDEX = np.dtype([("context", "<u4"), ("start", "<u8")])
_IS_SUMMARY = 1
_ID_SIZE = 16
# Each metric is looked for in all of each profile.
_SEARCHES_ALWAYS_ALLOWED, _SEARCHES_FOR_EACH_BYTE = 1 << 22, 4


class ProfileDb:
    def __init__(self, folder: Path, label_names: Sequence[str], metrics: int) -> None:
        self._file = file = BinaryFile(folder, "profile.db", b"prof", b"_prof.db")
        start, count, size = file.unpack("QIB", file.section(0))
        # Early files end before the flags, and have no summary but the first.
        rows = list(file.table("QQI4xQQ" + "I" * (size > 0x28), start, count, size).values())
        if sum(row[0] * _VALUE.itemsize + row[2] * _INDEX.itemsize for row in rows) > len(file):
            raise file.damaged("its profiles declare more values than it holds")
        most = _SEARCHES_ALWAYS_ALLOWED + _SEARCHES_FOR_EACH_BYTE * len(file)
        Allowance(most, "metrics times profiles", file.damaged).spend(metrics * len(rows))
        self._summary = rows[0][:4] if rows else None
        threads = [
            (self._labels(row[4], label_names), row[:4]) for row in rows[1:] if not sum(row[5:]) & _IS_SUMMARY
        ]
        threads.sort(
            key=lambda thread: [value for name, value in thread[0].items() if name not in ("node", "core")]
        )
        self.labels = [{name: str(value) for name, value in labels.items()} for labels, _ in threads]
        self._blocks = [block for _, block in threads]

    def values(self, track: int, metric_id: int) -> tuple[Ints, Floats]:
        """Context ids, in rising order, and their values."""
        return self._read(self._blocks[track], metric_id)

    def summed_ids(self) -> set[int]:
        """The statistics that are not 0 everywhere."""
        count, start = self._summary[:2] if self._summary else (0, 0)
        values = self._file.array(_VALUE, start, count)
        return set(np.unique(values["metric"][values["value"] != 0]).tolist())

    def _read(self, block: Sequence[int], metric_id: int) -> tuple[Ints, Floats]:
        value_count, value_start, index_count, index_start = block
        values = self._file.array(_VALUE, value_start, value_count)
        index = self._file.array(_INDEX, index_start, index_count)
        bounds = np.append(index["start"].astype(np.int64), value_count)
        lengths, ids = np.diff(bounds), index["context"].astype(np.int64)
        is_in_range = not bounds[0] and (index["start"] <= value_count).all()
        if not is_in_range or (lengths < 0).any() or (np.diff(ids) <= 0).any():
            raise self._file.damaged(f"the index at {index_start:,} is out of order or out of range")
        wanted = np.flatnonzero(values["metric"] == metric_id)
        found = values["value"][wanted]
        if not are_amounts(found):
            raise self._file.damaged(
                f"a value in the block at {value_start:,} is not a number, or far too large"
            )
        return np.repeat(ids, lengths)[wanted], found

    def _labels(self, pointer: int, names: Sequence[str]) -> dict[str, int]:
        (count,) = self._file.unpack("H", pointer)
        rows = self._file.table("B3xI", pointer + 8, count, _ID_SIZE).values()
        return {names[kind] if kind < len(names) else f"kind{kind}": number for kind, number in rows}
