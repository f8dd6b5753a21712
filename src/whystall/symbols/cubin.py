"""A cubin: its functions, and the call stack of source lines at each instruction."""

from bisect import bisect_right
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from whystall.profile import Frame
from whystall.symbols.elf import CubinError, Elf
from whystall.symbols.line_table import LineSequence, Row, line_sequences
from whystall.symbols.names import demangle

_DEEPEST_INLINING = 1000


class Function(NamedTuple):
    symbol: str
    section: int
    start: int
    """Its offset in the section: 0, but for a subroutine that lies inside its caller's section."""
    size: int
    loaded_at: int | None
    """Its address on the device, if the cubin was saved after relocation."""


class _Lines(NamedTuple):
    """A line sequence, and what to add to its addresses to get offsets in the section."""

    sequence: LineSequence
    shift: int

    @property
    def start(self) -> int:
        return self.sequence.rows[0].address + self.shift


class Cubin:
    def __init__(self, image: bytes) -> None:
        self._elf, self._size = Elf(image), len(image)
        self.is_debug_build = ".debug_info" in self._elf.section_numbers
        self._inlined_names: dict[int, str] = {}
        self._names: dict[str, str] = {}

    @cached_property
    def functions(self) -> dict[str, Function]:
        """By symbol."""
        return {function.symbol: function for function in self._functions_by_index.values()}

    def name(self, function: Function) -> str:
        if (symbol := function.symbol) not in self._names:
            # A subroutine's symbol is $caller$name.
            self._names[symbol] = demangle(symbol.rpartition("$")[2] if symbol.startswith("$") else symbol)
        return self._names[symbol]

    def code(self, function: Function) -> bytes:
        """With that of its subroutines."""
        return bytes(self._elf.data(function.section)[function.start : function.start + function.size])

    def subroutines(self, function: Function) -> list[Function]:
        return self._subroutines[function.section]

    def frames(self, function: Function, offset: int) -> tuple[Frame, ...]:
        """The stack at an offset from the start of a function, outermost frame first.

        The first frame is the function itself, or the subroutine of it that holds the offset.
        """
        position = function.start + offset
        subroutines, sequences = self.subroutines(function), self._lines_by_section[function.section]
        before = bisect_right(subroutines, position, key=lambda f: f.start)
        inner = subroutines[before - 1] if before else function
        owner = inner if position < inner.start + inner.size else function
        if before := bisect_right(sequences, position, key=lambda lines: lines.start):
            sequence, shift = sequences[before - 1]
            rows, address = sequence.rows, position - shift
            index = bisect_right(rows, address, key=lambda row: row.address) - 1
            # The caller's last row runs on over subroutines that have no lines of their own.
            if index >= 0 and address < sequence.end and rows[index].address + shift >= owner.start:
                return self._inlined_stack(rows, index, self.name(owner))
        return (Frame(self.name(owner)),)

    def _inlined_stack(self, rows: list[Row], index: int, owner: str) -> tuple[Frame, ...]:
        frames = []
        row = rows[index]
        while 0 < row.caller <= index:
            frames.append(Frame(self._inlined_name(row.function) or owner, row.file, row.line, inlined=True))
            if len(frames) > _DEEPEST_INLINING:
                raise CubinError(f"its inlining is deeper than the limit of {_DEEPEST_INLINING:,} levels")
            index = row.caller - 1
            row = rows[index]
        return (Frame(owner, row.file, row.line), *reversed(frames))

    def _inlined_name(self, offset: int) -> str:
        if offset not in self._inlined_names:
            self._inlined_names[offset] = demangle(self._elf.string(self._debug_strings, offset))
        return self._inlined_names[offset]

    @cached_property
    def _debug_strings(self) -> bytes:
        return self._elf.named(".debug_str")

    @cached_property
    def _functions_by_index(self) -> dict[int, Function]:
        functions = {}
        for index, (symbol, section, value, size) in self._elf.functions().items():
            start, loaded_at = (0, value) if value > self._size else (value, None)
            functions[index] = Function(symbol, section, start, size, loaded_at)
        return functions

    @cached_property
    def _subroutines(self) -> defaultdict[int, list[Function]]:
        """Each section's, in order."""
        by_section = defaultdict(list)
        for function in sorted(self._functions_by_index.values(), key=lambda f: f.start):
            if function.start:
                by_section[function.section].append(function)
        return by_section

    @cached_property
    def _lines_by_section(self) -> defaultdict[int, list[_Lines]]:
        """Each section's, in order."""
        functions, relocations = self._functions_by_index, self._elf.relocations(".debug_line")
        loaded = {f.loaded_at: f for f in functions.values() if f.loaded_at}
        by_section = defaultdict(list)
        for sequence in line_sequences(self._elf.named(".debug_line"), self._elf.name_bytes):
            if not sequence.rows:
                continue
            first, (symbol, addend) = sequence.rows[0].address, relocations.get(sequence.anchor, (None, 0))
            if function := loaded.get(first) if symbol is None else functions.get(symbol):
                absolute = function.loaded_at is not None and first >= function.loaded_at
                shift = -(function.loaded_at or 0) if absolute else function.start + addend
                by_section[function.section].append(_Lines(sequence, shift))
        for sequences in by_section.values():
            sequences.sort(key=lambda lines: lines.start)
        return by_section
