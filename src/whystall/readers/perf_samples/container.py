"""Gives perf a file that it can open, whatever became of the recording.

A perf.data starts with a magic word and its header's size. In the piped format records follow at once.
Otherwise the header says where they lie, and which features, such as build ids, are described after them.
perf writes their size and those features last, so a file that was cut short has neither.
"""

import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from whystall.inputs import Input, open_stream
from whystall.readers.perf_samples.text import blocks_of

_BYTE_ORDERS = {b"PERFILE2": "<", b"2ELIFREP": ">"}
_PIPE_HEADER_SIZE, _HEADER_SIZE = 16, 104
_ATTRIBUTES_AT, _DATA_SIZE_AT, _FEATURES_AT = 24, 48, 72
_RECORD_HEADER_SIZE = 8


class Container(NamedTuple):
    path: Path
    """Absolute, so that it cannot be taken for an option or for standard input."""
    is_cut: bool


def recognizes(file: Input) -> bool:
    if file.path and file.is_folder:
        # As `perf record --threads` writes it
        if not (inner := file.path / "data").is_file():
            return False
        with open_stream(inner) as opened:
            return opened.read(8) in _BYTE_ORDERS
    return file.data[:8] in _BYTE_ORDERS


@contextmanager
def on_disk(file: Input) -> Iterator[Container]:
    records = None if file.is_folder else _surviving_records(file)
    if file.path and not records and (file.is_folder or _is_as_stored(file, file.path)):
        yield Container(file.path.absolute(), is_cut=False)
        return
    with tempfile.TemporaryDirectory(prefix="whystall-") as folder:
        path = Path(folder, "perf.data")
        try:
            _write(file, path, records)
        except OSError as error:
            raise file.error(f"perf needs a copy of it, which cannot be written: {error}") from None
        yield Container(path, is_cut=bool(records))


def _is_as_stored(file: Input, path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stored:
        return file.starts_with(stored.read(8))


def _surviving_records(file: Input) -> range | None:
    """Where the whole records of a file that was cut short lie. None for any other file."""
    order, data = _BYTE_ORDERS[file.data[:8]], file.data
    if data[8:16] == struct.pack(f"{order}Q", _PIPE_HEADER_SIZE):
        return None
    if len(data) < _HEADER_SIZE:
        raise file.error("the file is truncated: it ends within its header")
    attributes, attributes_size, start, size = struct.unpack_from(f"{order}4Q", data, _ATTRIBUTES_AT)
    if start < _HEADER_SIZE:
        raise file.error("the file is damaged: its records start within its header")
    if attributes + attributes_size > len(data):
        raise file.error("the file is truncated: it ends before the description of its events does")
    if size and _has_its_features(file, order, start + size):
        return None
    end, limit = start, min(len(data), start + size) if size else len(data)
    while end + _RECORD_HEADER_SIZE <= limit:
        (length,) = struct.unpack_from(f"{order}6xH", data, end)
        if length < _RECORD_HEADER_SIZE or end + length > limit:
            break
        end += length
    if end == start:
        raise file.error("it holds no samples: it ends before its first record")
    return range(start, end)


def _has_its_features(file: Input, order: str, table: int) -> bool:
    features = int.from_bytes(file.data[_FEATURES_AT:_HEADER_SIZE]).bit_count()
    if table + 16 * features > len(file.data):
        return False
    sections = struct.iter_unpack(f"{order}QQ", file.data[table : table + 16 * features])
    return all(offset + size <= len(file.data) for offset, size in sections)


def _write(file: Input, path: Path, records: range | None) -> None:
    with path.open("wb") as copy:
        copy.writelines(blocks_of(file))
        if records:
            copy.truncate(records.stop)
            copy.seek(_DATA_SIZE_AT)
            copy.write(struct.pack(f"{_BYTE_ORDERS[file.data[:8]]}Q", len(records)))
            copy.seek(_FEATURES_AT)
            copy.write(bytes(_HEADER_SIZE - _FEATURES_AT))
