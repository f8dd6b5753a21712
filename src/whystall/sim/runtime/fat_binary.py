"""Takes the PTX out of the container that nvcc embeds in a program."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import zstandard

from whystall.sim.faults import DeviceError
from whystall.sim.ptxas import with_register_limit

HEADER = "IHHQ"
"""The magic number, a version, the header's size, and the size of the entries that follow."""
MAGIC = 0xBA55ED50
_ENTRY = struct.Struct("<H2xIQI8xI8xQ")
_PTX, _LZ4, _ZSTD = 1, 0x2000, 0x8000


class _Entry(NamedTuple):
    target: int
    flags: int
    header: bytes
    content: bytes


def ptx_of(entries: bytes, architecture: int) -> str | None:
    """The newest that the GPU could run, as its driver would choose, or else the oldest."""
    try:
        found = sorted(_ptx_entries(entries))
        if not found:
            return None
        entry = [found[0], *(each for each in found if each.target <= architecture)][-1]
        text = _decompressed(entry).rstrip(b"\0").decode(errors="replace")
    except (struct.error, zstandard.ZstdError, IndexError, ValueError) as error:
        raise DeviceError(f"the program's PTX is damaged: {error}") from None
    limit = re.search(rb"maxrregcount[= ]+(\d+)", entry.header)
    return with_register_limit(text, int(limit[1])) if limit else text


def _ptx_entries(entries: bytes) -> Iterator[_Entry]:
    at = 0
    while at < len(entries):
        kind, header_size, size, compressed_size, target, flags = _ENTRY.unpack_from(entries, at)
        if header_size < _ENTRY.size:
            raise ValueError("an entry has no header")
        start = at + header_size
        if kind == _PTX:
            yield _Entry(target, flags, entries[at:start], entries[start : start + (compressed_size or size)])
        at = start + size


def _decompressed(entry: _Entry) -> bytes:
    if entry.flags & _ZSTD:
        return zstandard.ZstdDecompressor().decompressobj().decompress(entry.content)
    return _lz4_block(entry.content) if entry.flags & _LZ4 else entry.content


def _lz4_block(block: bytes) -> bytes:
    """Runs of literal bytes, each but the last followed by a repeat of earlier output."""
    output, at = bytearray(), 0

    def length(nibble: int) -> int:
        nonlocal at
        total, goes_on = nibble, nibble == 15
        while goes_on:
            total, goes_on, at = total + block[at], block[at] == 255, at + 1
        return total

    while at < len(block):
        token, at = block[at], at + 1
        size = length(token >> 4)
        output += block[at : at + size]
        at += size
        if at < len(block):
            distance, at = int.from_bytes(block[at : at + 2], "little"), at + 2
            if not 0 < distance <= len(output):
                raise ValueError("a repeat starts outside the text")
            size, start = length(token & 15) + 4, len(output) - distance
            output += (output[start : start + size] * (size // distance + 1))[:size]
    return bytes(output)
