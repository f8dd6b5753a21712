"""A workload that is being changed, with all its warps' instructions in flat columns."""

import copy
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from whystall.hardware.change import Group
from whystall.hardware.opcodes import unit_of
from whystall.profile.arrays import Ints, Mask, ranges_with_owners
from whystall.sim.launch import ceil_div
from whystall.sim.native.structs import Table
from whystall.sim.observer.sample import Sample, line_indices
from whystall.sim.timing.behaviour import Kind
from whystall.sim.timing.paths import NOT_RUN, Path
from whystall.sim.timing.workload import Workload

# Copies of a line lie this far apart, which is beyond any allocation and below local memory.
_COPY_DISTANCE = (1 << 36) + 4099


class Draft:
    """An *entry* is one machine instruction that one warp issues. Changes leave the original as it is."""

    def __init__(self, work: Workload, routines: Mask) -> None:
        """`routines` marks the operations that belong to a division, a root or the like."""
        self.original = work
        self.launch, self.limits, self.totals = work.launch, dict(work.limits), work.totals
        self.latency_factor = work.latency_factor
        self.table = work.code.table.copy()
        self.accesses, self.lines = work.sample.accesses.copy(), work.sample.lines
        self.warp = np.repeat(np.arange(len(work.paths)), [len(path.rows) for path in work.paths])
        self.instruction = np.concatenate([path.instructions for path in work.paths])
        self.row = np.concatenate([path.rows for path in work.paths])
        """Each entry's row within its warp's trace, or NOT_RUN."""
        self.is_dropped = np.zeros(len(self.row), bool)
        self._routines = routines

    @property
    def sample_row(self) -> Ints:
        return np.asarray(self.original.sample.warp_starts[self.warp] + np.maximum(self.row, 0))

    @property
    def lanes(self) -> Ints:
        return np.where(self.row == NOT_RUN, 0, self.original.sample.lanes[self.sample_row])

    def group(self, name: Group) -> Mask:
        """Mark the machine instructions of a group."""
        if name == "routine":
            return self._routines[self.original.code.operation_of]
        return np.asarray(self._groups == name)

    def accesses_of(self, instructions: Mask) -> Mask:
        """Mark the accesses that some machine instructions make."""
        code = self.original.code
        is_chosen = np.zeros(len(code.operations), bool)
        is_chosen[code.operation_of[instructions & self.table["has_accesses"].astype(bool)]] = True
        return np.asarray(is_chosen[self.accesses["operation"]])

    def lines_of(self, chosen: Mask) -> tuple[Ints, Table]:
        """Return the lines of some accesses, each with the position of its access among the chosen."""
        firsts, counts = (self.accesses[name][chosen].astype(np.int64) for name in ("first_line", "count"))
        owners, indices = ranges_with_owners(firsts, counts)
        return owners, self.lines[indices]

    def set_lines(self, chosen: Mask, counts: Ints, lines: Table) -> None:
        """Give some accesses other lines, which come in the accesses' order."""
        self.accesses["first_line"][chosen] = len(self.lines) + np.cumsum(counts) - counts
        self.accesses["count"][chosen] = counts
        self.lines = np.concatenate([self.lines, lines])

    def repeat(self, times: Ints) -> None:
        """Issue each entry so many times."""
        self.warp, self.instruction, self.row, self.is_dropped = (
            np.repeat(column, times) for column in (self.warp, self.instruction, self.row, self.is_dropped)
        )

    def workload(self) -> Workload:
        """A dropped entry becomes a twin of its instruction that takes no time, so dependencies remain."""
        work, code = self.original, copy.copy(self.original.code)
        twins = self.table.copy()
        twins["kind"] = Kind.FORWARD
        code.table = np.concatenate([self.table, twins])
        code.instructions, code.behaviours = 2 * code.instructions, 2 * code.behaviours
        code.operation_of = np.tile(code.operation_of, 2)
        instructions = (self.instruction + len(twins) * self.is_dropped).astype(np.int32)
        starts = np.searchsorted(self.warp, np.arange(len(work.paths) + 1)).tolist()
        paths = [Path(instructions[start:end], self.row[start:end]) for start, end in pairwise(starts)]
        sample = work.sample._replace(accesses=self.accesses, lines=self.lines)
        return Workload(self.launch, self.limits, code, sample, paths, self.totals, self.latency_factor)

    @cached_property
    def _groups(self) -> np.typing.NDArray[np.str_]:
        opcodes = [each.opcode for each in self.original.code.instructions]
        groups = {opcode: _group_of(opcode) for opcode in set(opcodes)}
        return np.array([groups[opcode] for opcode in opcodes])


def _group_of(opcode: str) -> str:
    unit, base = unit_of(opcode), opcode.partition(".")[0]
    if base in ("LD", "LDG", "ST", "STG", "LDS", "LDSM", "STS", "STSM"):
        return unit.replace("memory", "load" if base.startswith("L") else "store")
    if opcode.startswith("F2F.F64"):
        return "fp64"
    if base == "LDGSTS":
        return "global_load"
    if unit == "barrier" and opcode != "BAR":
        return "other"
    return "special" if unit == "conversion" else unit


def copies_of(lines: Table, numbers: Ints) -> Table:
    """Move lines to addresses that nothing else touches. Those with the same number move together."""
    moved = lines.copy()
    moved["number"] += _COPY_DISTANCE * numbers
    return moved


def with_blocks(work: Workload, count: int) -> Workload:
    """Return a workload whose sample has so many blocks. Further ones repeat the first, on other data."""
    sample, warps = work.sample, count * work.launch.block_warps
    if count > work.sampled_blocks:
        times = ceil_div(count, work.sampled_blocks)
        used = line_indices(sample.accesses)
        accesses = np.tile(sample.accesses, times)
        accesses["first_line"] = np.cumsum(accesses["count"]) - accesses["count"]
        sample = Sample(
            _repeated_starts(sample.warp_starts, times),
            np.tile(sample.operation, times),
            np.tile(sample.lanes, times),
            _repeated_starts(sample.access_starts, times),
            accesses,
            copies_of(np.tile(sample.lines[used], times), 64 * np.repeat(np.arange(times), len(used))),
        )
        work = replace(work, paths=list(work.paths) * times)
    return replace(work, sample=sample.of_warps(0, warps), paths=work.paths[:warps])


def _repeated_starts(starts: Ints, times: int) -> Ints:
    return np.concatenate([[0], np.cumsum(np.tile(np.diff(starts), times))])
