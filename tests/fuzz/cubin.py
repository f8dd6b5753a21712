"""Cubins, with their DWARF lines and inlining."""

from tests.builders.elves import KERNEL, cubin
from whystall.symbols.cubin import Cubin

INLINING = [(0, 10, 0), (1, 11, 0), (1, 20, 2), (2, 30, 3), (3, 31, 0)]


def seeds():
    functions = [(KERNEL, 0, 6), (f"${KERNEL}$_Z6calleev", 4, 2)]
    return [cubin([INLINING]), cubin([INLINING, [(4, 40, 0), (5, 41, 0)]], 6, functions)]


def run(data):
    parsed = Cubin(data)
    for function in parsed.functions.values():
        for offset in range(0, len(parsed.code(function)), 16):
            assert all(0 <= frame.line < 2**32 for frame in parsed.frames(function, offset))
