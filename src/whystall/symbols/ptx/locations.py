"""From `.loc` directives to stacks of source lines."""

import re
from collections.abc import Mapping

from whystall.profile import Frame
from whystall.symbols.names import demangle

_FILE = re.compile(r'^[ \t]*+\.file\s+([0-9]{1,9})\s+"((?:[^"\\\n]|\\.)*+)"(?:\s+"([^"\n]*)")?', re.MULTILINE)
_STRING = re.compile(r"(?<![$\w])([$\w]++):((?:\s*+\.b8\s++[0-9, ]++)++)")
_PLACE = r"([0-9]{1,9})\s+([0-9]{1,9})\s+([0-9]{1,9})"
_LOC = re.compile(
    rf"\.loc\s+{_PLACE}(?:\s*,\s*function_name\s+([.$\w]+)(?:\s*\+\s*([0-9]{{1,9}}))?\s*,\s*inlined_at\s+{_PLACE})?"
)
_DEEPEST_INLINING, _LONGEST_NAME = 256, 1 << 16


def file_table(text: str) -> dict[str, str]:
    return {
        number: _unescaped(f"{first}/{second}" if second else first)
        for number, first, second in _FILE.findall(text)
    }


def string_table(text: str) -> dict[str, bytes]:
    """The names of inlined functions, by their labels."""
    section = re.search(r"\.section\s+\.debug_str\s*\{([^}]*)", text)
    return {
        label: bytes(int(byte) & 0xFF for byte in re.findall("[0-9]{1,3}", values.replace(".b8", "")))
        for label, values in _STRING.findall(section[1] if section else "")
    }


class Locations:
    """Follows one function's directives. A caller is named by its place, whose own `.loc` came earlier."""

    def __init__(self, function: str, files: Mapping[str, str], strings: Mapping[str, bytes]) -> None:
        self._function, self._files, self._strings = demangle(function), files, strings
        self._stacks: dict[tuple[str, ...], tuple[Frame, ...]] = {}
        self.stack: tuple[Frame, ...] = (Frame(self._function),)

    def follow(self, directive: str) -> None:
        if not (found := _LOC.match(directive)):
            raise ValueError(f"cannot read '{directive[:80]}'")
        place, caller = found.group(1, 2, 3), found.group(6, 7, 8)
        if found[4]:
            start = int(found[5] or 0)
            symbol = self._strings.get(found[4], b"")[start : start + _LONGEST_NAME].partition(b"\0")[0]
            outer = self._stacks.get(caller) or (self._frame(self._function, caller),)
            name = demangle(symbol.decode(errors="replace")) or "(inlined)"
            self.stack = (*outer[:_DEEPEST_INLINING], self._frame(name, place)._replace(inlined=True))
        else:
            self.stack = (self._frame(self._function, place),)
        self._stacks[place] = self.stack

    def _frame(self, function: str, place: tuple[str, ...]) -> Frame:
        file = self._files.get(place[0], "")
        return Frame(function, file, int(place[1])) if file and int(place[1]) else Frame(function)


def _unescaped(path: str) -> str:
    """Bytes beyond ASCII may be written in octal."""
    plain = re.sub(
        rb"\\([0-3][0-7]{2}|.)", lambda m: bytes([int(m[1], 8)]) if len(m[1]) > 1 else m[1], path.encode()
    )
    return plain.decode(errors="replace")
