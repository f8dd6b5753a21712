"""Finds the operations that belong to CUDA's exact math functions.

nvcc calls some of them, such as a power of doubles, and their frames then have the routine's name. It inlines
`expf`, `logf`, `sinf` and their like with no trace in the table of lines. Those are known by their constants,
which nearly each of their instructions has one of, and which no intrinsic such as `__expf` uses.
"""

from collections.abc import Sequence

import numpy as np

from whystall.profile.arrays import Mask
from whystall.sim.launch import Operation
from whystall.symbols.names import is_math_routine
from whystall.symbols.ptx.syntax import Real

# These are the bits of floats, as nvcc 13 writes them.
_CONSTANTS_BY_FUNCTION = {
    "exp": (0x3BBB989D, 0x4B400001, 0xCB40007F, 0x32A57060),
    "log": (0xBE055027, 0x3E1039F6, 0xBDF8CDCC, 0x3E0F2955, 0xBE2AD8B9, 0x3E4CED0B, 0xBE7FFF22, 0x3EAAAA78),
    "log2": (0x3DC6B27F, 0x3E2FCF2A, 0x3E520BF4, 0x3E93BF99, 0x3EF6384A),
    "sin, cos": (0xBFC90FDA, 0xB3A22168, 0xA7C234C5, 0x47CE4780, 0x37CBAC00, 0x3C0885E4, 0xBE2AAAA8),
    "pow": (0x3B52E7DB, 0x3C93BB73, 0x3DF6384F, 0x32A55E34, 0x3AAF85ED, 0x3C1D9856, 0x3D6357BB, 0x3E75FDEC),
    "tanh": (0x3C80F082, 0x3E085941),
}
_CONSTANTS = frozenset(Real(bits, 4) for each in _CONSTANTS_BY_FUNCTION.values() for bits in each)
# So many operations after one with such a constant belong to its routine too, without counting moves.
_FOLLOWERS = 3


def in_math_routines(operations: Sequence[Operation]) -> Mask:
    stacks = {each.stack for each in operations}
    called = {stack for stack in stacks if any(is_math_routine(frame.function) for frame in stack)}
    marks = np.array([each.stack in called for each in operations])
    # The copies of an unrolled loop share the registers that hold the constants.
    holders = {
        each.writes[0] for each in operations if each.opcode == "mov" and each.operands[1] in _CONSTANTS
    }
    left, stack = 0, None
    for n, each in enumerate(operations):
        if each.opcode == "mov":
            continue
        if not (_CONSTANTS.isdisjoint(each.operands) and holders.isdisjoint(each.reads)):
            left, stack = 1 + _FOLLOWERS, each.stack
        if left and each.stack == stack:
            marks[n], left = True, left - 1
        else:
            left = 0
    return marks
