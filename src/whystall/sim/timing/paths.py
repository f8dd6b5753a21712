"""A kernel's machine code, and the path that each sampled warp takes through it."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from whystall.hardware.gpu import Gpu
from whystall.hardware.opcodes import unit_of
from whystall.profile.arrays import Ints, ranges_with_owners
from whystall.sim.launch import Operation
from whystall.sim.native.structs import Struct, Table, UInt8, UInt32, dtype_of
from whystall.sim.timing.atomics import turn_cycles
from whystall.sim.timing.behaviour import Kind, behaviour, pipe_cycles
from whystall.sim.timing.lowering import Lowered
from whystall.sim.timing.merging import WIDEST_LOAD
from whystall.sim.timing.ordering import order
from whystall.sim.timing.products import tensor_memory_limit
from whystall.sim.timing.unrolling import with_copies

NOT_RUN = -1
FETCHED_TOGETHER = 32
"""The instructions that one miss of the instruction cache brings in."""
# Short branches can make any number of paths. After this many instructions, the rest keep PTX's order.
_MAX_ORDERED = 60_000
# Addresses, counters and sums are assumed to take 16 registers, which are then not free for early results.
_REGISTERS_IN_USE, _MIN_FREE = 16, 8


class Instruction(Struct):
    """A machine instruction, with the fields of its `Behaviour` that the SM needs."""

    cycles: float
    turn: float
    """For an atomic, the cycles for each further lane on one word.

    It is 1 for a merged load of 16 bytes, whose wavefronts an event holds in the place of an atomic's turns.
    """
    chunk: UInt32
    """The piece of the code that it is fetched with."""
    latency: UInt32
    gap: UInt32
    first_read: UInt32
    first_write: UInt32
    end: UInt32
    """The end of its operands: its sources start at `first_read`, and its results at `first_write`."""
    kind: UInt8
    pipe: UInt8
    queue: UInt8
    has_accesses: bool
    is_branch: bool
    only_arrives: bool
    """Whether it is a barrier that its warp does not wait at."""


class Path(NamedTuple):
    instructions: NDArray[np.int32]
    rows: NDArray[np.int32]
    """For each instruction, its row in the warp's trace, or NOT_RUN if it is issued with no active lane."""


class MachineCode:
    """A kernel's lowered code, which all launches that reach the same operations share."""

    def __init__(self, lowered: Lowered, operations: Sequence[Operation], gpu: Gpu, registers: int) -> None:
        self.operations = operations
        self.limits = tensor_memory_limit(operations)
        """The limits on an SM's blocks that only the code tells."""
        self.instructions = [each for group in lowered.instructions for each in group]
        behaviour_of = cache(lambda opcode: behaviour(opcode, gpu))
        self.behaviours = [behaviour_of(each.opcode) for each in self.instructions]
        self.operation_of = np.array([each.operation for each in self.instructions], np.int64)
        self.table, self.operands = self._tabulate(gpu)
        self._starts = np.cumsum([0, *map(len, lowered.instructions)])
        self._free_registers = max(registers - _REGISTERS_IN_USE, _MIN_FREE)
        self._is_fence = (
            None
            if lowered.fences is None
            else np.isin(np.arange(len(lowered.instructions)), list(lowered.fences))
        )
        self._skipped = np.zeros(len(operations), np.int64)
        self._skipped[list(lowered.predicated)] = list(map(len, lowered.predicated.values()))
        self._unrolled = lowered.unrolled
        self._orders: dict[bytes, Ints] = {}
        self._ordered_count = 0

    def paths(self, traces: Sequence[Ints]) -> list[Path]:
        """Return the path for each warp's operations. Warps with equal traces, as most are, share one."""
        known: dict[bytes, Path] = {}
        paths = []
        for trace in traces:
            key = trace.tobytes()
            if key not in known:
                known[key] = self._path(trace)
            paths.append(known[key])
        return paths

    def _tabulate(self, gpu: Gpu) -> tuple[Table, NDArray[np.uint32]]:
        numbers: dict[str, int] = {}
        operands: list[int] = []
        rows, address = [], 0
        for each, how in zip(self.instructions, self.behaviours, strict=True):
            first, middle = len(operands), len(operands) + len(each.reads)
            operands += [numbers.setdefault(name, len(numbers)) for name in each.reads + each.writes]
            turn = turn_cycles(each.opcode) if how.kind is Kind.ATOMIC else each.opcode == WIDEST_LOAD
            address += how.kind is not Kind.FORWARD
            timing = pipe_cycles(each, how, gpu), turn, address // FETCHED_TOGETHER, how.latency, how.gap
            units = how.kind, how.pipe, how.queue or how.pipe
            flags = each.has_accesses, unit_of(each.opcode) == "control", each.opcode.startswith("BAR.ARV")
            rows.append((*timing, first, middle, len(operands), *units, *flags))
        return np.array(rows, dtype_of(Instruction)), np.array(operands, np.uint32)

    def _path(self, trace: Ints) -> Path:
        operations, origins = self._with_skipped(trace)
        operations = with_copies(operations, self._unrolled)
        counts = self._starts[operations + 1] - self._starts[operations]
        owners, instructions = ranges_with_owners(self._starts[operations], counts)
        positions, ends = np.arange(len(owners)), np.cumsum(counts)
        if self._is_fence is not None:
            fences = np.flatnonzero(self._is_fence[operations])
            firsts = [0, *ends[fences].tolist()]
            lasts = [*(ends - counts)[fences].tolist(), len(owners)]
            for first, last in zip(firsts, lasts, strict=True):
                if last - first > 2:
                    positions[first:last] = first + self._order_of(instructions[first:last])
        return Path(instructions[positions].astype(np.int32), origins[owners[positions]].astype(np.int32))

    def _with_skipped(self, trace: Ints) -> tuple[Ints, Ints]:
        """Add the operations that a taken branch skips, if the branch was turned into predicates."""
        is_taken = np.diff(trace, append=0) != 1
        rows, issued = ranges_with_owners(trace, 1 + self._skipped[trace] * is_taken)
        return issued, np.where(issued == trace[rows], rows, NOT_RUN)

    def _order_of(self, stretch: Ints) -> Ints:
        key = stretch.tobytes()
        if key not in self._orders:
            if self._ordered_count > _MAX_ORDERED:
                return np.arange(len(stretch))
            self._ordered_count += len(stretch)
            members = [self.instructions[n] for n in stretch], [self.behaviours[n] for n in stretch]
            self._orders[key] = np.array(order(*members, self.operations, self._free_registers))
        return self._orders[key]
