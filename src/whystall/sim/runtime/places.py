"""Finds the user's source line in a stack of the program."""

import re
from pathlib import Path

from whystall.symbols.addresses import symbolize

# System and toolkit headers, and what nvcc generates around a launch.
_NOT_THE_USERS = re.compile(
    r"^/usr/(include|lib)/|/(nvidia/cu\w+|local/cuda[-.\d]*)/(bin|include|targets)/|/include/(crt|cccl)/"
    r"|/bin/\.\./(include|targets)/|/include/cuda_runtime\.h$|\.cudafe1\."
)
_SYSTEM_LIBRARY = re.compile(r"/proc/|(/usr)?/lib(64)?/")


def is_the_users(file: str) -> bool:
    return bool(file) and not _NOT_THE_USERS.search(file)


def place_in(stack: str, executable: Path) -> str | None:
    """The innermost, such as `app.cu:12`. The stack is as stand_in.c writes it."""
    frames = [
        (Path(file) if file else executable, int(address, 16))
        for address, file in re.findall(r"^([0-9a-f]+) (.*)\n", stack, re.MULTILINE)
        if not _SYSTEM_LIBRARY.match(file)
    ]
    known = {
        binary: symbolize(binary, {address for file, address in frames if file == binary})
        for binary in dict(frames)
    }
    inlined = [frame for binary, address in frames for frame in reversed(known[binary].get(address, []))]
    # A launch passes through a stub, and through a host function that has the kernel's name and line.
    stubs = [at for at, frame in enumerate(inlined) if "__device_stub_" in frame.function]
    callers = inlined[stubs[-1] + 2 :] if stubs else inlined
    return next((f"{Path(each.file).name}:{each.line}" for each in callers if is_the_users(each.file)), None)
