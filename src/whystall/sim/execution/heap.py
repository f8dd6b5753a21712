"""The device's global memory.

Device addresses are only numbers, and each allocation has its own memory on the host. So the simulator needs
no more address space than the program allocates, and the program can reach only the memory that is shared
with it.
"""

import ctypes
import hashlib
import itertools
import mmap
import operator
import os
import sys
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from whystall.sim.execution.speculation import PAGE_BYTES
from whystall.sim.execution.state import Allocation
from whystall.sim.faults import DeviceError
from whystall.sim.launch import ceil_div, round_up
from whystall.sim.native.structs import address_of, bytes_at, table

Bytes: TypeAlias = NDArray[np.uint8]

ADDRESSES = range(0x2000_0000_0000, 0x2040_0000_0000)
# Allocations lie far apart, so that an index that overruns one does not land in the next.
_WIDEST_GAP, _ALIGNMENT = 1 << 26, 1 << 16
# A partial asynchronous copy reads a whole element, of which only the first byte need be in bounds.
_SPARE_BYTES = 32
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0
_MFD_CLOEXEC = 1
# Smaller allocations come from the C library's allocator.
_OWN_MAPPING_BYTES = 1 << 20
# Larger allocations may be used sparsely, and each touched byte would then cost a huge page.
_MAX_HUGE_PAGE_BYTES = 1 << 30
_ROUNDS_BEFORE_REUSE = 3


@dataclass(eq=False)
class Buffer:
    """One allocation. Routines see it as an `Allocation`, whose fields say more."""

    start: int
    size: int
    data: Bytes
    written: Bytes | None
    saved_pages: NDArray[np.int64] | None = None
    """None until something has been written, as there is nothing to save before that."""
    file_offset: int | None = None
    """The offset in the heap's file of memory that is shared with the program, and otherwise None."""
    first_unwritten: int = 0
    known_digest: bytes | None = None
    pattern: bytes | None = None
    """The element that all of it was last filled with, if nothing has changed it since."""
    version: int = 0
    """A number that no other state of any allocation has had, unless the host changes it unseen."""
    published: tuple[object, ...] = (None, None, None)

    @property
    def addresses(self) -> range:
        return range(self.start, self.start + self.size)

    @property
    def has_digest(self) -> bool:
        """The host may change what it can reach at any time, so no digest of that stays valid."""
        return self.known_digest is not None and self.file_offset is None

    @property
    def bytes_to_hash(self) -> int:
        return 0 if self.has_digest or self.pattern is not None or self.saved_pages is None else self.size

    def digest(self) -> bytes:
        """Return a hash of the content, and of which words have been written. A new buffer has only zeros."""
        if self.known_digest is None or not self.has_digest:
            digest = hashlib.sha256(self.size.to_bytes(8))
            if self.pattern is not None:
                digest.update(b"filled" + self.pattern)
            elif self.saved_pages is not None:
                digest.update(b"mixed")
                digest.update(self.data[: self.size].data)
                digest.update(b"" if self.written is None else self.written.data)
            self.known_digest = digest.digest()
        return self.known_digest


@dataclass
class _Freed:
    """The freed allocations of one size."""

    starts: list[int] = field(default_factory=list)
    """Their addresses, in ascending order."""
    is_latest: bool = False
    """Whether one was freed since one was last allocated."""
    rounds: int = 0
    """How often the program has gone from freeing this size to allocating it."""


class Heap:
    """The allocations. A new one holds zeros and counts as unwritten, and only touched pages take memory."""

    def __init__(self) -> None:
        self._buffers: list[Buffer] = []
        self._starts: list[int] = []
        self.records = table(Allocation, 16)
        """The allocations as routines see them. The first `len(heap)` are in use, sorted by address."""
        self._next = ADDRESSES.start + _WIDEST_GAP
        self._freed = defaultdict[int, _Freed](_Freed)
        self._file, self._file_bytes = -1, 0
        self._versions = itertools.count()

    def __len__(self) -> int:
        return len(self._buffers)

    # Allocating

    def allocate(self, size: int, *, is_written: bool = False) -> int | None:
        """Return the address of a new allocation, or None if there is no room."""
        if (start := self._reused(size) or self._find_room(size)) is None:
            return None
        try:
            data = zeros(size + _SPARE_BYTES)
            written = None if is_written else zeros(ceil_div(size, 4))
        except (OSError, MemoryError):
            return None
        buffer = Buffer(start, size, data, written, version=next(self._versions))
        index, count = bisect_left(self._starts, start), len(self)
        if count == len(self.records):
            self.records = np.concatenate([self.records, table(Allocation, count)])
        self.records[index + 1 : count + 1] = self.records[index:count]
        self.records[index] = 0
        self._starts.insert(index, start)
        self._buffers.insert(index, buffer)
        if is_written:
            self.note_change(buffer)
        else:
            self._publish(buffer)
        return start

    def _reused(self, size: int) -> int | None:
        """Give a loop that allocates and frees the same addresses each time, so that its launches repeat.

        Its first rounds get fresh ones, which lets a use of freed memory be found.
        """
        if (freed := self._freed.get(size)) is None:
            return None
        freed.rounds, freed.is_latest = freed.rounds + freed.is_latest, False
        if freed.rounds < _ROUNDS_BEFORE_REUSE or not freed.starts:
            return None
        start = freed.starts.pop()
        below = bisect_left(self._starts, start + size + _ALIGNMENT) - 1
        return start if below < 0 or self._buffers[below].addresses.stop + _ALIGNMENT <= start else None

    def _find_room(self, size: int) -> int | None:
        """Find a free range of addresses. Freed ones are taken only once the fresh ones have run out."""
        gap = _WIDEST_GAP if len(self) < 1024 else _ALIGNMENT
        for start in (self._next, ADDRESSES.start + _ALIGNMENT):
            for index in range(max(bisect_right(self._starts, start) - 1, 0), len(self)):
                buffer = self._buffers[index]
                if start + size + gap <= buffer.start:
                    break
                start = max(start, round_up(buffer.start + buffer.size + gap, _ALIGNMENT))
            if start + size + gap <= ADDRESSES.stop:
                self._next = round_up(start + size + gap, _ALIGNMENT)
                return start
        return None

    def free(self, address: int) -> bool:
        """Free an allocation. Return False if none starts at the address."""
        index, count = bisect_left(self._starts, address), len(self)
        if self._starts[index : index + 1] != [address]:
            return False
        del self._starts[index]
        buffer = self._buffers.pop(index)
        self.records[index : count - 1] = self.records[index + 1 : count]
        self.records[count - 1] = 0
        freed = self._freed[buffer.size]
        freed.is_latest = True
        insort(freed.starts, address)
        if buffer.file_offset is not None:
            _c_library().madvise(address_of(buffer.data), len(buffer.data), mmap.MADV_REMOVE)
            _c_library().munmap(address_of(buffer.data), len(buffer.data))
        return True

    # Sharing with the host

    @property
    def file(self) -> int:
        """The descriptor from which the program maps shared memory. The file has no name to leave behind."""
        if self._file < 0:
            # conda's builds of Python lack os.memfd_create.
            self._file = _c_library().memfd_create(b"whystall", _MFD_CLOEXEC)
        return self._file

    @property
    def is_shared(self) -> bool:
        """Whether the host has ever been given a part of the heap."""
        return self._file_bytes > 0

    def share(self, buffer: Buffer) -> bool:
        """Move an allocation into the file, and return whether that succeeded.

        The program's writes cannot be seen, so all of the allocation counts as written from then on.
        """
        if buffer.file_offset is not None:
            return True
        length = round_up(len(buffer.data), mmap.PAGESIZE)
        os.ftruncate(self.file, self._file_bytes + length)
        # Python's own mmap keeps a descriptor for each mapping, and a process has only about a thousand.
        protection = mmap.PROT_READ | mmap.PROT_WRITE
        address = _c_library().mmap(None, length, protection, mmap.MAP_SHARED, self.file, self._file_bytes)
        if address == -1:
            return False
        data = bytes_at(address, length)
        if buffer.saved_pages is not None:
            data[: buffer.size] = buffer.data[: buffer.size]
        buffer.data, buffer.written, buffer.file_offset = data, None, self._file_bytes
        self._file_bytes += length
        self.note_change(buffer)
        return True

    def close(self) -> None:
        for buffer in [each for each in self._buffers if each.file_offset is not None]:
            self.free(buffer.start)
        if self._file >= 0:
            os.close(self._file)
            self._file = -1

    # Reading and writing

    def buffer_at(self, address: int) -> Buffer | None:
        """Return the allocation that holds the address, or that ends at it."""
        index = bisect_right(self._starts, address) - 1
        if index < 0 or address > self._starts[index] + self._buffers[index].size:
            return None
        return self._buffers[index]

    def for_reading(self, address: int, size: int) -> Bytes:
        buffer = self._holding(address, size)
        return buffer.data[address - buffer.start :][:size]

    def for_writing(self, address: int, size: int) -> Bytes:
        """Return a range of bytes, and mark it as written."""
        buffer = self._holding(address, size)
        if size == buffer.size:
            buffer.written = None
        elif buffer.written is not None:
            buffer.written[_words(buffer, address, size)] = 1
        self.note_change(buffer)
        return buffer.data[address - buffer.start :][:size]

    def fill(self, address: int, size: int, element: bytes) -> None:
        """Repeat an element over a range. Benchmarks clear one large buffer again and again, to flush L2."""
        buffer = self._holding(address, size)
        is_whole = size == buffer.size and buffer.file_offset is None
        if not (is_whole and buffer.pattern == element):
            self.for_writing(address, size).view(f"<u{len(element)}").fill(int.from_bytes(element, "little"))
            buffer.pattern = element if is_whole else None

    def copy(self, target: int, source: int, size: int) -> None:
        """Copy within the device. The copy of an unwritten word counts as unwritten too."""
        origin = self._holding(source, size)
        destination = self._holding(target, size)
        content = self.for_reading(source, size)
        if origin.written is None or destination.written is None or (source | target) % 4:
            self.for_writing(target, size)[:] = content
            return
        destination.data[target - destination.start :][:size] = content
        destination.written[_words(destination, target, size)] = origin.written[_words(origin, source, size)]
        self.note_change(destination)

    def note_change(self, buffer: Buffer) -> None:
        """Update a buffer's bookkeeping. This must be called after anything has written to it."""
        buffer.known_digest = buffer.pattern = None
        buffer.version = next(self._versions)
        if buffer.saved_pages is None:
            buffer.saved_pages = np.zeros(buffer.size // PAGE_BYTES + 1, np.int64)
        if buffer.written is not None and buffer.size:
            # The search goes on where it stopped, so filling a buffer piece by piece takes linear time.
            are_written = buffer.written.view(np.bool_)
            buffer.first_unwritten += int(are_written[buffer.first_unwritten :].argmin())
            if are_written[buffer.first_unwritten] and are_written.all():
                buffer.written = None
        self._publish(buffer)

    def has_read_own_output(self) -> bool:
        """Tell whether kernels have both read and written one allocation since `take_touched`."""
        return bool(np.count_nonzero(self.records["is_read"] & self.records["is_written"]))

    def take_touched(self) -> tuple[list[Buffer], list[Buffer]]:
        """Return the allocations that kernels touched since the last call, and those that they wrote."""
        is_read, is_written = self.records["is_read"], self.records["is_written"]
        touched, written = (is_read | is_written).nonzero()[0].tolist(), is_written.nonzero()[0].tolist()
        is_read.fill(0)
        is_written.fill(0)
        return [self._buffers[n] for n in touched], [self._buffers[n] for n in written]

    def describe(self, address: int) -> str:
        """Describe an address for a message, relative to the nearest allocation."""
        index = bisect_right(self._starts, address)
        distances = {
            max(each.start - address, address - each.addresses.stop): each
            for each in self._buffers[max(index - 1, 0) : index + 1]
        }
        if min(distances, default=_WIDEST_GAP) > _WIDEST_GAP // 2:
            what = "freed memory, or far from any allocation" if address in ADDRESSES else "not device memory"
            return f"{address:#x} ({what})"
        nearest = distances[min(distances)]
        return f"{address:#x} (offset {address - nearest.start:,} of an allocation of {nearest.size:,} bytes)"

    def _holding(self, address: int, size: int) -> Buffer:
        buffer = self.buffer_at(address)
        if buffer is None or address + size > buffer.addresses.stop:
            raise DeviceError(f"{size:,} bytes at {self.describe(address)} are out of bounds")
        return buffer

    def _publish(self, buffer: Buffer) -> None:
        """Update the record that routines see, if one of the buffer's arrays was added or replaced."""
        arrays = buffer.data, buffer.written, buffer.saved_pages
        if all(map(operator.is_, arrays, buffer.published)):
            return
        buffer.published = arrays
        index = bisect_left(self._starts, buffer.start)
        addresses = (0 if array is None else address_of(array) for array in arrays)
        self.records[index] = (buffer.start, buffer.size, *addresses, *self.records[index].item()[-2:])


def _words(buffer: Buffer, address: int, size: int) -> slice:
    return slice((address - buffer.start) // 4, ceil_div(address - buffer.start + size, 4))


def zeros(size: int) -> Bytes:
    """Allocate zeros that cost nothing until they are touched, even if the host could not hold them all."""
    if size < _OWN_MAPPING_BYTES:
        return np.zeros(size, np.uint8)
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
    if size <= _MAX_HUGE_PAGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapping, np.uint8)


@cache
def _c_library() -> Any:
    library = ctypes.CDLL(None)
    size, address = ctypes.c_size_t, ctypes.c_void_p
    library.mmap.argtypes = [address, size, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    library.mmap.restype = ctypes.c_int64
    library.munmap.argtypes = [address, size]
    library.madvise.argtypes = [address, size, ctypes.c_int]
    return library
