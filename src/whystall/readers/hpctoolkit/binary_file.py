"""What the two files of a version 4 database share. Their structures point to each other by their offsets."""

import struct
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whystall.errors import InputError
from whystall.limits import Allowance
from whystall.profile.arrays import Ints
from whystall.readers.hpctoolkit import open_member

# Both files start with a signature and a version, and then list their sections.
_MAJOR_VERSION, _VERSION_OFFSET, _SECTIONS_OFFSET = 4, 0x0E, 0x10
# No tables overlap, and strings share at most their ends.
_MAX_READS_PER_BYTE = 4


class BinaryFile:
    """Reads the little-endian structures of either file, and never past its end."""

    def __init__(self, folder: Path, name: str, *, format_id: bytes, footer: bytes) -> None:
        self._input = open_member(folder, name)
        self._data = self._input.data
        self._strings = {0: ""}
        self._allowance = Allowance(_MAX_READS_PER_BYTE * len(self), "tables and strings", self.damaged)
        if not (b"HPCTOOLKIT" + format_id).startswith(self._data[:_VERSION_OFFSET]):
            raise self._input.error(f"it is not HPCToolkit's {name}")
        if self._data[-len(footer) :] != footer:
            raise self._input.error("the file is truncated: it lacks its footer")
        (major,) = self.unpack("B", _VERSION_OFFSET)
        if major != _MAJOR_VERSION:
            raise self._input.error(f"it is of version {major}, and whystall reads version {_MAJOR_VERSION}")

    def __len__(self) -> int:
        return len(self._data)

    def damaged(self, problem: str) -> InputError:
        return self._input.error(f"the file is damaged: {problem}")

    def section(self, number: int) -> int:
        """Give the offset at which a section starts."""
        _size, start = self.unpack("QQ", _SECTIONS_OFFSET + 16 * number)
        return int(start)

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        try:
            return struct.unpack_from(f"<{layout}", self._data, offset)
        except (struct.error, OverflowError):
            raise self.damaged(f"the offset {offset:,} is out of range") from None

    def table(self, layout: str, start: int, count: int, stride: int) -> list[tuple[Any, ...]]:
        """Read an array of structures. A later version may add fields, so the file gives their size."""
        if count and (stride < struct.calcsize(f"<{layout}") or start + count * stride > len(self._data)):
            raise self.damaged(
                f"the table at {start:,}, of {count:,} rows of {stride} bytes, is out of range"
            )
        self._allowance.spend(count * stride)
        return [self.unpack(layout, start + number * stride) for number in range(count)]

    def array(self, dtype: np.dtype[Any], start: int, count: int) -> NDArray[Any]:
        """Give a view of the file, not a copy."""
        if count and start + count * dtype.itemsize > len(self._data):
            raise self.damaged(f"the array at {start:,}, of {count:,} values, is out of range")
        return np.frombuffer(self._data, dtype, count, start if count else 0)

    def gather(self, dtype: np.dtype[Any], offsets: Ints) -> NDArray[Any]:
        """Read the structure at each of these offsets."""
        last = len(self._data) - dtype.itemsize
        if offsets.max(initial=0) > last:
            raise self.damaged(f"the offset {offsets.max():,} is out of range")
        at_every_byte = np.ndarray(last + 1, f"V{dtype.itemsize}", self._data, strides=(1,))
        return at_every_byte[offsets].view(dtype)

    def string(self, offset: int) -> str:
        """A null pointer gives the empty string."""
        if offset not in self._strings:
            end = self._data.find(b"\0", offset) if offset < len(self._data) else -1
            if end < 0:
                raise self.damaged(f"the string at {offset:,} is out of range")
            self._allowance.spend(end - offset)
            # Equal strings that are interned are compared without being read.
            self._strings[offset] = sys.intern(self._data[offset:end].decode(errors="replace"))
        return self._strings[offset]

    def string_at_pointer(self, offset: int) -> str:
        (pointer,) = self.unpack("Q", offset)
        return self.string(pointer)
