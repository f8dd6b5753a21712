"""Reads the structures of a version 4 file, and never past its end."""

import struct
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whystall.errors import InputError
from whystall.limits import Allowance
from whystall.readers.hpctoolkit.members import open_member

_MAJOR_VERSION = 4
_SECTIONS_START = 0x10
# No tables overlap, and strings share at most their ends.
_BYTES_READ_FOR_EACH_BYTE = 4


class BinaryFile:
    def __init__(self, folder: Path, name: str, format_id: bytes, footer: bytes) -> None:
        self._file = open_member(folder, name)
        self._data = self._file.data
        self._strings = {0: ""}
        self._bytes = Allowance(_BYTES_READ_FOR_EACH_BYTE * len(self), "tables and strings", self.damaged)
        if not b"HPCTOOLKIT".startswith(self._data[:10]) or not format_id.startswith(self._data[10:14]):
            raise self._file.error(f"it is not HPCToolkit's {name}")
        if self._data[-len(footer) :] != footer:
            raise self._file.error("the file is truncated: it lacks its footer")
        (major,) = self.unpack("B", 0x0E)
        if major != _MAJOR_VERSION:
            raise self._file.error(f"it is of version {major}, and whystall reads version {_MAJOR_VERSION}")

    def __len__(self) -> int:
        return len(self._data)

    def damaged(self, how: str) -> InputError:
        return self._file.error(f"the file is damaged: {how}")

    def section(self, number: int) -> int:
        """Where it starts."""
        _size, start = self.unpack("QQ", _SECTIONS_START + 16 * number)
        return int(start)

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        try:
            return struct.unpack_from(f"<{layout}", self._data, offset)
        except (struct.error, OverflowError):
            raise self.damaged(f"the offset {offset:,} is out of range") from None

    def table(self, layout: str, start: int, count: int, stride: int) -> dict[int, tuple[Any, ...]]:
        """An array's elements by their offsets, which other structures point to."""
        if count and (stride < struct.calcsize(f"<{layout}") or start + count * stride > len(self._data)):
            raise self.damaged(
                f"the table at {start:,}, of {count:,} rows of {stride} bytes, is out of range"
            )
        self._bytes.spend(count * stride)
        return {at: self.unpack(layout, at) for at in (start + n * stride for n in range(count))}

    def array(self, dtype: np.dtype[Any], start: int, count: int) -> NDArray[Any]:
        """A view of the file, not a copy."""
        if count and start + count * dtype.itemsize > len(self._data):
            raise self.damaged(f"the array at {start:,}, of {count:,} values, is out of range")
        return np.frombuffer(self._data, dtype, count, start if count else 0)

    def string(self, offset: int) -> str:
        """Empty for a null pointer."""
        if offset not in self._strings:
            end = self._data.find(b"\0", offset) if offset < len(self._data) else -1
            if end < 0:
                raise self.damaged(f"the string at {offset:,} is out of range")
            self._bytes.spend(end - offset)
            # Equal strings are then compared without being read.
            self._strings[offset] = sys.intern(self._data[offset:end].decode(errors="replace"))
        return self._strings[offset]
