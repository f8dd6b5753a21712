"""Decodes a cubin's DWARF line program, with NVIDIA's records of inlining.

pyelftools finds line programs through compile units, and a cubin built with -lineinfo has none.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from whystall.limits import Allowance
from whystall.symbols.elf import CubinError

# Standard opcodes, DWARF 2 section 6.2.5.2
_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE = range(5)
_CONST_ADD_PC, _FIXED_ADVANCE_PC = 8, 9
# Extended opcodes. The last two are NVIDIA's.
_END_SEQUENCE, _SET_ADDRESS, _INLINED_CALL, _SET_FUNCTION = 1, 2, 0x90, 0x91

_LAST_LINE = 2**31 - 1
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:")


class Row(NamedTuple):
    address: int
    file: str
    line: int
    caller: int
    """For inlined code, the number from 1 of the row in this sequence that made the call. Else 0."""
    function: int
    """For inlined code, where its name starts in .debug_str."""


@dataclass
class LineSequence:
    """The rows of one function."""

    anchor: int = 0
    """Where its first address lies in the section; the relocation there names the function."""
    rows: list[Row] = field(default_factory=list)
    end: int = 0


def line_sequences(section: bytes, name_bytes: Allowance) -> Iterator[LineSequence]:
    cursor = _Cursor(section, 0, len(section))
    while cursor.position + 4 < len(section):
        length = cursor.integer(4)
        end = cursor.position + length
        if length:
            yield from _Program(_Cursor(section, cursor.position, end), name_bytes).run(end)
        cursor.position = end


class _Cursor:
    """Stays within its unit, so that no byte is read for two of them."""

    def __init__(self, data: bytes, position: int, end: int) -> None:
        self._data, self._end = data, min(end, len(data))
        self.position = position

    def byte(self) -> int:
        return self._data[self._advance(1)]

    def integer(self, size: int, *, signed: bool = False) -> int:
        return int.from_bytes(self._data[self._advance(size) : self.position], "little", signed=signed)

    def leb128(self, *, signed: bool = False) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (0x80 << shift) if signed and byte & 0x40 else value
        raise CubinError("a number in its line table does not end")

    def string(self) -> str:
        end = self._data.find(0, self.position)
        start = self._advance((end if end >= 0 else len(self._data)) + 1 - self.position)
        return self._data[start:end].decode(errors="replace")

    def _advance(self, size: int) -> int:
        """Returns where it was."""
        self.position += size
        if self.position > self._end:
            raise CubinError("its line table ends too soon")
        return self.position - size


class _Program:
    """One unit's header and state machine."""

    def __init__(self, cursor: _Cursor, name_bytes: Allowance) -> None:
        self._cursor = cursor
        version = cursor.integer(2)
        if not 2 <= version <= 4:
            raise CubinError(f"DWARF {version} is not supported")
        header_length = cursor.integer(4)
        start = cursor.position + header_length
        self._instruction_size = cursor.byte()
        cursor.position += 2 if version == 4 else 1
        self._line_base = cursor.integer(1, signed=True)
        self._line_range = cursor.byte()
        if not self._line_range:
            raise CubinError("its line range is 0")
        self._operand_counts = [0, *(cursor.byte() for _ in range(cursor.byte() - 1))]
        self._files = self._read_files(name_bytes)
        # NVIDIA ends the header with where this unit's names start in .debug_str.
        self._names_start = cursor.integer(4) if start - cursor.position == 4 else 0
        cursor.position = start
        self._begin_sequence()

    def run(self, end: int) -> Iterator[LineSequence]:
        while self._cursor.position < end:
            opcode = self._cursor.byte()
            if opcode >= len(self._operand_counts):
                steps, lines = divmod(opcode - len(self._operand_counts), self._line_range)
                self._address += steps * self._instruction_size
                self._line += self._line_base + lines
                self._emit()
            elif opcode != _EXTENDED:
                self._standard(opcode)
            elif self._extended() == _END_SEQUENCE:
                self._sequence.end = self._address
                yield self._sequence
                self._begin_sequence()

    def _read_files(self, name_bytes: Allowance) -> dict[int, str]:
        folders = ["", *iter(self._cursor.string, "")]
        files = {}
        for number, name in enumerate(iter(self._cursor.string, ""), 1):
            folder, _modified, _size = (self._cursor.leb128() for _ in range(3))
            if folder >= len(folders):
                raise CubinError(f"its line table has no folder {folder}")
            name_bytes.spend(len(folders[folder]))
            files[number] = _join(folders[folder], name)
        return files

    def _begin_sequence(self) -> None:
        self._sequence = LineSequence()
        self._address = self._caller = self._function = 0
        self._file = self._line = 1

    def _emit(self) -> None:
        file = self._files.get(self._file, "")
        line = self._line if file and 0 < self._line <= _LAST_LINE else 0
        self._sequence.rows.append(
            Row(self._address, file, line, self._caller, self._names_start + self._function)
        )

    def _standard(self, opcode: int) -> None:
        cursor = self._cursor
        if opcode == _COPY:
            self._emit()
        elif opcode == _ADVANCE_PC:
            self._address += cursor.leb128() * self._instruction_size
        elif opcode == _ADVANCE_LINE:
            self._line += cursor.leb128(signed=True)
        elif opcode == _SET_FILE:
            self._file = cursor.leb128()
        elif opcode == _CONST_ADD_PC:
            self._address += (255 - len(self._operand_counts)) // self._line_range * self._instruction_size
        elif opcode == _FIXED_ADVANCE_PC:
            self._address += cursor.integer(2)
        else:
            for _ in range(self._operand_counts[opcode]):
                cursor.leb128()

    def _extended(self) -> int:
        cursor = self._cursor
        length = cursor.leb128()
        end = cursor.position + length
        opcode = cursor.byte()
        if opcode == _SET_ADDRESS:
            if not self._sequence.rows:
                self._sequence.anchor = cursor.position
            self._address = cursor.integer(min(max(length - 1, 0), 8))
        elif opcode == _INLINED_CALL:
            self._caller, self._function = cursor.leb128(), cursor.leb128()
        elif opcode == _SET_FUNCTION:
            self._function = cursor.leb128()
        cursor.position = end
        return opcode


def _join(folder: str, name: str) -> str:
    """Joins in the manner of the machine that compiled, which need not be this one."""
    if not folder or _ABSOLUTE.match(name):
        return name
    separator = "\\" if "\\" in folder else "/"
    return folder.removesuffix(separator) + separator + name
