"""The device's global memory."""

import ctypes
import mmap
import os
import sys
from bisect import bisect_left, bisect_right
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from whystall.profile.arrays import Ints
from whystall.sim.faults import DeviceError
from whystall.sim.sizes import round_up

BASE = 0x2000_0000_0000
"""The address of its first byte, in kernels and in the program that launches them."""
SIZE = 1 << 38
# Allocations lie far apart, so that an index that overruns one does not land in the next.
_WIDEST_GAP, _ALIGNMENT = 1 << 26, 1 << 16
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0
_MFD_CLOEXEC = 1


class Heap:
    """Only pages that are touched take memory. A new allocation holds zeros."""

    def __init__(self, *, is_shared: bool = False) -> None:
        # Not os.memfd_create, which conda's builds of Python lack.
        self.file: int = ctypes.CDLL(None).memfd_create(b"whystall", _MFD_CLOEXEC) if is_shared else -1
        """If it is shared, what another process maps at `BASE`. It has no name, so nothing is left behind."""
        if is_shared:
            os.ftruncate(self.file, SIZE)
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._next = BASE + _WIDEST_GAP

    @cached_property
    def bytes(self) -> NDArray[np.uint8]:
        return np.frombuffer(self._mapping, np.uint8)

    @cached_property
    def _mapping(self) -> mmap.mmap:
        flags = mmap.MAP_SHARED if self.file >= 0 else mmap.MAP_PRIVATE | _MAP_NORESERVE
        try:
            return mmap.mmap(self.file, SIZE, flags)
        except OSError:
            raise DeviceError(
                f"the simulated GPU needs {SIZE >> 30} GiB of addresses, though not of memory, and the "
                "system refuses them. Lift `ulimit -v`"
            ) from None

    def allocate(self, size: int) -> int | None:
        """None if there is no room. Addresses are used again only once all have been used."""
        for first in (self._next, BASE + _ALIGNMENT):
            gap = _WIDEST_GAP if len(self._starts) < 1024 else _ALIGNMENT
            at = bisect_left(self._ends, first - gap)
            starts = [*self._starts[at:], BASE + SIZE]
            for end, limit in zip([first - gap, *self._ends[at:]], starts, strict=True):
                start = round_up(end + gap, _ALIGNMENT)
                if start + size + gap <= limit:
                    at = bisect_left(self._starts, start)
                    self._starts.insert(at, start)
                    self._ends.insert(at, start + size)
                    self._next = start + size + gap
                    return start
        return None

    def free(self, address: int) -> bool:
        """False if no allocation starts there."""
        at = bisect_left(self._starts, address)
        if self._starts[at : at + 1] != [address]:
            return False
        size = self._ends.pop(at) - self._starts.pop(at)
        if self.file >= 0 and size:
            self._mapping.madvise(mmap.MADV_REMOVE, address - BASE, round_up(size, mmap.PAGESIZE))
        else:
            self.bytes[address - BASE : address - BASE + size] = 0
        return True

    def allocation_at(self, address: int) -> range | None:
        """The one that holds the address, or ends at it."""
        at = bisect_right(self._starts, address) - 1
        return range(self._starts[at], self._ends[at]) if at >= 0 and address <= self._ends[at] else None

    def view(self, address: int, size: int) -> NDArray[np.uint8]:
        found = self.allocation_at(address)
        if found is None or address + size > found.stop:
            raise DeviceError(f"{size:,} bytes at {self.describe(address)} are out of bounds")
        return self.bytes[address - BASE : address - BASE + size]

    def bounds(self) -> tuple[Ints, Ints]:
        """The starts of the allocations in rising order, and their ends."""
        return np.array(self._starts, np.int64), np.array(self._ends, np.int64)

    def allocated(self) -> int:
        return sum(self._ends) - sum(self._starts)

    def describe(self, address: int) -> str:
        """Where it lies, from the nearest allocation."""
        spans = zip(self._starts, self._ends, strict=True)
        start, end = min(spans, key=lambda span: max(span[0] - address, address - span[1]), default=(0, 0))
        if not start or max(start - address, address - end) > _WIDEST_GAP // 2:
            if BASE <= address < BASE + SIZE:
                return f"{address:#x} (freed memory, or far from any allocation)"
            return f"{address:#x} (not device memory)"
        return f"{address:#x} (offset {address - start:,} of an allocation of {end - start:,} bytes)"

    def close(self) -> None:
        """The pages go once no array refers to them."""
        if self.file >= 0:
            os.close(self.file)
            self.file = -1
