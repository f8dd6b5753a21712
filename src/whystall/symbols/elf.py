"""The sections, symbols and relocations of a cubin, which is a little-endian ELF file of 64 bits.

A cubin comes inside someone's report, and pyelftools allocates whatever size a section declares.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from whystall.errors import WhystallError
from whystall.limits import Allowance

_MAGIC = b"\x7fELF\2\1"
_HEADER, _SECTION = struct.Struct("<40xQ10xHHH"), struct.Struct("<I4xQ8xQQI20x")
_SYMBOL, _RELOCATION, _RELOCATION_WITH_ADDEND = map(struct.Struct, ("<IBxHQQ", "<Q4xI", "<Q4xIq"))
_FUNCTION, _IS_COMPRESSED = 2, 0x800
_FIRST_RESERVED_INDEX, _EXTENDED_INDEX = 0xFF00, 0xFFFF
# Names may share their ends.
_NAME_BYTES_FOR_EACH_BYTE = 16


class CubinError(WhystallError):
    """A cubin is parsed as it is used, so any call can raise this."""


class Symbol(NamedTuple):
    name: str
    section: int
    value: int
    size: int


class _Section(NamedTuple):
    name: int
    flags: int
    offset: int
    size: int
    link: int


class Elf:
    def __init__(self, image: bytes) -> None:
        if not image.startswith(_MAGIC):
            raise CubinError("it is not an ELF file of 64 bits")
        self._image = memoryview(image)
        self.name_bytes = Allowance(_NAME_BYTES_FOR_EACH_BYTE * len(image), "bytes of names", CubinError)
        table, size, count, names = _HEADER.unpack(self._slice(0, _HEADER.size))
        if size != _SECTION.size:
            raise CubinError("it has no table of sections")
        # The first section has the numbers that are too large for the header.
        first = _Section(*_SECTION.unpack(self._slice(table, size)))
        rows = _SECTION.iter_unpack(self._slice(table, size * (count or first.size)))
        self._sections = [_Section(*row) for row in rows]
        strings = bytes(self.data(first.link if names == _EXTENDED_INDEX else names))
        self.section_numbers = {self.string(strings, s.name): n for n, s in enumerate(self._sections)}

    def data(self, number: int) -> memoryview:
        if number >= len(self._sections):
            raise CubinError(f"it has no section {number}")
        section = self._sections[number]
        if section.flags & _IS_COMPRESSED:
            raise CubinError(f"its section {number} is compressed")
        return self._slice(section.offset, section.size)

    def named(self, name: str) -> bytes:
        """Empty if there is no such section."""
        return bytes(self.data(self.section_numbers[name])) if name in self.section_numbers else b""

    def string(self, table: bytes, offset: int) -> str:
        """Empty if it is not in the table."""
        end = table.find(0, min(offset, len(table)))
        self.name_bytes.spend((end if end >= 0 else len(table)) - min(offset, len(table)))
        return table[offset:end].decode(errors="replace") if end >= 0 else ""

    def functions(self) -> dict[int, Symbol]:
        """Those that it defines, by their index among all symbols."""
        if ".symtab" not in self.section_numbers:
            return {}
        names = bytes(self.data(self._sections[self.section_numbers[".symtab"]].link))
        return {
            index: Symbol(self.string(names, name), section, value, size)
            for index, (name, info, section, value, size) in enumerate(self._rows(".symtab", _SYMBOL))
            if info & 0xF == _FUNCTION and 0 < section < _FIRST_RESERVED_INDEX
        }

    def relocations(self, section: str) -> dict[int, tuple[int, int]]:
        """The symbol's index and the addend, by offset in the section."""
        plain = {at: (symbol, 0) for at, symbol in self._rows(f".rel{section}", _RELOCATION)}
        rows = self._rows(f".rela{section}", _RELOCATION_WITH_ADDEND)
        return plain | {at: (symbol, addend) for at, symbol, addend in rows}

    def _rows(self, name: str, layout: struct.Struct) -> Iterator[tuple[Any, ...]]:
        data = self.named(name)
        if len(data) % layout.size:
            raise CubinError(f"its {name} ends within a row")
        return layout.iter_unpack(data)

    def _slice(self, start: int, size: int) -> memoryview:
        if start + size > len(self._image):
            raise CubinError(f"it has {len(self._image):,} bytes, and needs {start + size:,} or more")
        return self._image[start : start + size]
