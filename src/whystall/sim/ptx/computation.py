"""What an instruction that only computes is: a function of arrays."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from whystall.symbols.ptx import Instruction, Operand, flattened

Values: TypeAlias = NDArray[Any]
"""One for each thread of the batch, or a single one that all share. Never changed in place."""

CARRY = "%carry"

DTYPES: dict[str, np.dtype[Any]] = {
    **{f"{kind}{bits}": np.dtype(f"u{bits // 8}") for kind in "ub" for bits in (8, 16, 32, 64)},
    **{f"s{bits}": np.dtype(f"i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    "pred": np.dtype(np.bool_),
    # NumPy has no such types, so they come as their bits.
    "bf16": np.dtype(np.uint16),
    **dict.fromkeys(("f16x2", "bf16x2", "tf32", "u16x2", "s16x2"), np.dtype(np.uint32)),
}


class UnsupportedError(Exception):
    """An instruction, or a form of one, that is not simulated. The caller adds its name and line."""


def results_and_sources(instruction: Instruction) -> tuple[list[Operand], list[Operand]]:
    """The first operand holds the results, and the others the sources. Vectors and pairs are flattened."""
    return list(flattened(instruction.operands[:1])), list(flattened(instruction.operands[1:]))


class Computation(NamedTuple):
    results: Sequence[str]
    sources: Sequence[str]
    """The type of each. The executor cuts and extends what lies in wider registers, and converts literals."""
    apply: Callable[..., Values | Sequence[Values]]
    """Gives one array of exactly its type, or a sequence of them for several results.

    Inactive threads hold any values, which must not make it raise. NumPy's warnings are off.
    """
    reads_carry: bool = False
    writes_carry: bool = False
    """The flag is one more source or result, the last, of the type pred."""
    is_collective: bool = False
    """Its arrays then have a row of 32 for each warp, and the first argument says which lanes are active."""


class Fragments(NamedTuple):
    """How a warp's matrix lies in memory and in its registers. Arrays have a row of 32 for each warp."""

    register_type: str
    size: int
    """The bytes of each lane's access: 1, 2, 4, 8 or 16."""
    lanes: int
    """Only the first so many lanes make the accesses."""
    addresses: Callable[[Values, Values | None], Sequence[Values]]
    """Of each access that the hardware would make, from the address and stride operands, all as u64."""
    convert: Callable[[Sequence[Values]], Sequence[Values]]
    """For a load, from each access's bytes (u8, with a third axis) to the registers. For a store, back."""
