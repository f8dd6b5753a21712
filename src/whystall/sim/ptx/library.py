"""The functions that the driver supplies: printf, assert, malloc and free."""

import re
import struct
from collections.abc import Callable, Sequence
from itertools import count, takewhile

from whystall.sim.memory.spaces import AccessError
from whystall.sim.ptx.batch import Batch

Read = Callable[[int, int], bytes]

_CONVERSION = re.compile(r"%([-+ #0]*)(\*|[0-9]*)(?:\.(\*|[0-9]*))?(hh|h|ll|l|z|j|t)?([diuoxXfFeEgGaAcsp%])")
_INTEGERS = {"hh": "b", "h": "h", None: "i"}


def call_library(name: str, arguments: Sequence[int], batch: Batch, thread: int) -> int:
    """For one thread. Gives the result."""
    read, heap = batch.spaces.reader(thread), batch.spaces.heap
    if name == "vprintf":
        text, used = _formatted(_string(read, arguments[0]), read, arguments[1])
        batch.grid.print(text)
        return used
    if name == "__assertfail":
        message, file = (_string(read, address) for address in arguments[:2])
        raise AccessError(thread, f"the assertion `{message}` at {file}:{arguments[2]} failed")
    if name == "free" and arguments[0] and not heap.free(arguments[0]):
        raise AccessError(thread, f"{heap.describe(arguments[0])} is not the start of an allocation")
    address = heap.allocate(arguments[0]) if name == "malloc" else None
    batch.spaces.heap_changed()
    return address or 0


LIBRARY = ("vprintf", "__assertfail", "malloc", "free")


def _string(read: Read, address: int) -> str:
    if not address:
        return "(null)"
    return b"".join(takewhile(b"\0".__ne__, (read(at, 1) for at in count(address)))).decode(errors="replace")


def _formatted(template: str, read: Read, address: int) -> tuple[str, int]:
    """With the number of arguments. Each lies at the next multiple of its size."""
    used = 0

    def take(code: str) -> int:
        nonlocal address, used
        size = max(struct.calcsize(code), 4)
        address, used = -(-address // size) * size + size, used + 1
        return struct.unpack_from(code, read(address - size, size))[0]  # type: ignore[no-any-return]

    def convert(found: re.Match[str]) -> str:
        flags, width, precision, length, kind = found.groups()
        width, precision = (str(take("i")) if part == "*" else part for part in (width, precision))
        style = f"%{flags}{width}{'' if precision is None else f'.{precision}'}"
        if kind in "%sp":
            text = "%" if kind == "%" else _string(read, take("Q")) if kind == "s" else hex(take("Q"))
            return f"{style}s" % text
        if kind in "fFeEgGaA":
            return f"{style}s" % float(take("d")).hex() if kind in "aA" else f"{style}{kind}" % take("d")
        code = "b" if kind == "c" else _INTEGERS.get(length, "q")
        return f"{style}{kind}" % take(code if kind in "di" else code.upper())

    return _CONVERSION.sub(convert, template), used
