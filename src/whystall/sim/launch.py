"""The records that all stages of the simulator share: a launch, and the instructions of its kernel."""

import math
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from whystall.hardware.opcodes import OperandTrait, PtxForm
from whystall.profile import Frame
from whystall.symbols.ptx import Negated, Operand

WARP = 32
ALL_LANES = (1 << WARP) - 1
"""A set of lanes is a mask, with lane 0 in its lowest bit."""
MAX_BLOCK, MAX_GRID = (1024, 1024, 64), (2**31 - 1, 65_535, 65_535)
MAX_REGISTERS = 255
Dimensions: TypeAlias = tuple[int, int, int]


class Space(IntEnum):
    GENERIC = 0
    """The address decides the space, or the instruction uses no memory."""
    GLOBAL = 1
    SHARED = 2
    LOCAL = 3
    CONSTANT = 4


class Access(IntEnum):
    LOAD = 0
    STORE = 1
    ATOMIC = 2


class Operation(NamedTuple):
    """An instruction of a kernel, decoded. Execution, counting, timing and blame all read this description.

    `@!%p1 ld.global.nc.f32 %f1, [%rd2+4]` has the opcode ld, the modifiers global, nc and f32, the type f32
    and the space GLOBAL. It reads %rd2 and %p1, writes %f1, and becomes the machine instruction LDG.
    """

    text: str
    """The instruction as it is shown to the user. Nothing parses it."""
    stack: tuple[Frame, ...]
    address: int
    """The offset of a machine instruction, or the line of a PTX instruction."""
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    recipe: tuple[str, ...]
    """The opcodes of the machine instructions that it is lowered to. A traced instruction has its own."""
    opcode: str = ""
    """The PTX opcode. Like all the following fields, it is empty for a traced instruction."""
    modifiers: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    space: Space = Space.GENERIC
    operands: tuple[Operand, ...] = ()
    guard: str | Negated | None = None
    last_operand: OperandTrait = ""
    matrix_shape: tuple[int, ...] = ()
    """The m, n and k of a tensor-core instruction."""

    @property
    def form(self) -> PtxForm:
        return PtxForm(self.opcode, self.modifiers, self.last_operand)

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    @property
    def is_ordered(self) -> bool:
        """Whether its access is meant for other threads to see or change, so that it stays as written."""
        return not {"volatile", "relaxed", "acquire"}.isdisjoint(self.modifiers)


class Launch(NamedTuple):
    name: str
    """The kernel's demangled name."""
    grid: Dimensions
    block: Dimensions
    shared_bytes: int
    """The shared memory of each block, static and dynamic together."""
    registers: int
    """The registers of each thread."""
    barriers: int = 0
    """The number of the SM's barriers that a block uses. It is 0 for a trace, which does not say."""
    carveout: int | None = None
    """The percentage of the SM's shared memory that the program prefers, which leaves the rest to L1."""
    cluster: Dimensions | None = None
    """The blocks of each cluster, if the kernel or the launch asks for clusters."""
    spilled_words: int = 0
    """A thread would need so many more registers to spill none."""

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def cluster_blocks(self) -> int:
        return math.prod(self.cluster or ())

    @property
    def block_threads(self) -> int:
        return math.prod(self.block)

    @property
    def block_warps(self) -> int:
        return ceil_div(self.block_threads, WARP)


def ceil_div(amount: int, unit: int) -> int:
    return -(-amount // unit)


def round_up(amount: int, unit: int) -> int:
    return ceil_div(amount, unit) * unit
