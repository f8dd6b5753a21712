"""Finds the damage that the OTF2 library does not notice."""

import os
from pathlib import Path

_END_OF_FILE = b"\2\1"
_ANCHOR_STRINGS_AT, _ANCHOR_STRINGS = 46, 3
_LITTLE_ENDIAN = b"B"


def fault_of(path: Path) -> str | None:
    """The library would take whatever lies in memory for a file's missing end."""
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - len(_END_OF_FILE), 0))
            return None if file.read() == _END_OF_FILE else "truncated"
    except FileNotFoundError:
        return "missing"
    except OSError as error:
        return f"unreadable ({str(error.strerror).lower()})"


def is_plausible_anchor(data: bytes) -> bool:
    """The library allocates, and then walks, as many properties as an anchor declares after its strings."""
    *strings, rest = data[_ANCHOR_STRINGS_AT:].split(b"\0", _ANCHOR_STRINGS)
    properties = int.from_bytes(rest[:4], "little" if data[1:2] == _LITTLE_ENDIAN else "big")
    return len(strings) == _ANCHOR_STRINGS and properties < len(rest)
