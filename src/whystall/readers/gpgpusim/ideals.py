"""What an instruction's accesses would take at best, which the per-line file does not say.

The PTX gives the bytes of each lane but not which lanes were on. So an ideal here is exact for full
warps and otherwise too high, and an excess is never overstated.
"""

from whystall.readers.gpgpusim.line_file import Counts
from whystall.symbols.ptx import Instruction
from whystall.symbols.ptx.syntax import type_bits

_WARP, _SECTOR, _WORD = 32, 32, 4


def ideal_sectors(instruction: Instruction, counts: Counts) -> int:
    if not (size := _size(instruction)):
        return counts.global_sectors
    by_full_warps = counts.global_requests * _WARP * size // _SECTOR
    by_lanes = (counts.threads_reached * size + counts.global_requests * (_SECTOR - size)) // _SECTOR
    return min(counts.global_sectors, by_full_warps, by_lanes)


def ideal_wavefronts(instruction: Instruction, counts: Counts, banks: int, warp_parts: int) -> int:
    if not (size := _size(instruction)):
        return counts.shared_wavefronts
    passes = max(-(-_WARP * max(size, _WORD) // (_WORD * max(banks, 1))), warp_parts)
    return min(counts.shared_wavefronts, passes * counts.shared_requests)


def _size(instruction: Instruction) -> int:
    """0 unless it is a plain load or store. The simulator counts colliding atomics again and again."""
    if instruction.opcode not in ("ld", "ldu", "st"):
        return 0
    length = next((int(each[1:]) for each in instruction.modifiers if each in ("v2", "v4", "v8")), 1)
    return min(length * max(map(type_bits, instruction.modifiers), default=0) // 8, _SECTOR)
