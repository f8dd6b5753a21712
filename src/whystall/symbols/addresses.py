"""Addresses in CPU code to source lines, through the user's llvm-symbolizer or addr2line."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path

from whystall.profile import Frame
from whystall.symbols.names import demangle

# With these options both print each address, and then a name and a place for each frame, innermost first.
_SYMBOLIZERS = {
    "llvm-symbolizer": ["--output-style=GNU", "--addresses", "--inlines", "--no-demangle", "--obj"],
    "addr2line": ["--addresses", "--functions", "--inlines", "--exe"],
}
_ANSWER = re.compile(r"^0x([0-9a-f]+)\n", re.MULTILINE)
_PLACE = re.compile(r"(?!\?\?:)(.+):([0-9]+)(?: \(discriminator [0-9]+\))?")


def has_symbolizer() -> bool:
    return any(map(shutil.which, _SYMBOLIZERS))


def symbolize(binary: Path, addresses: Collection[int]) -> dict[int, list[Frame]]:
    """The frames at each address, outermost first, from one run of one program. What is unknown is empty.

    Both programs find separate debug files, by build id or by debug link.
    """
    for program, options in _SYMBOLIZERS.items():
        try:
            done = subprocess.run(
                [program, *options, binary.absolute()],
                input="".join(f"{address:#x}\n" for address in sorted(addresses)),
                capture_output=True,
                check=True,
                encoding="utf-8",
                errors="replace",
                # A download of debug information could take minutes, with nothing to show for it.
                env=os.environ | {"DEBUGINFOD_URLS": ""},
            )
        except (OSError, subprocess.CalledProcessError):
            continue
        _, *parts = _ANSWER.split(done.stdout)
        return {int(at, 16): _frames(text) for at, text in zip(parts[::2], parts[1::2], strict=True)}
    return {}


def _frames(answer: str) -> list[Frame]:
    lines, frames = answer.splitlines(), list[Frame]()
    for name, place in reversed(list(zip(lines[::2], lines[1::2], strict=False))):
        found = _PLACE.fullmatch(place)
        file, line = (os.path.normpath(found[1]), int(found[2])) if found else ("", 0)
        frames.append(Frame("" if name == "??" else demangle(name), file, line, inlined=bool(frames)))
    return frames
