"""The state of a batch of blocks, which run in lockstep. Each block is padded to whole warps."""

import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from whystall.profile.arrays import Ints
from whystall.sim.memory.heap import Heap
from whystall.sim.memory.spaces import Spaces
from whystall.sim.observer import Observer
from whystall.sim.ptx.computation import Values
from whystall.sim.stream import WARP, Dimensions, Lanes, Launch

_LANE = np.arange(WARP, dtype=np.uint32)
_ONE = np.uint32(1)
_LANE_MASKS = {"eq": _ONE << _LANE, "lt": (_ONE << _LANE) - _ONE, "le": (2 * _ONE << _LANE) - _ONE}
_LANE_MASKS |= {"ge": ~_LANE_MASKS["lt"], "gt": ~_LANE_MASKS["le"]}
_CLOCKS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")
# Programs that time themselves or wait on the clock need one that moves. It is not the modelled time.
_CYCLES_A_STEP = 4


@dataclass
class Grid:
    """What all the batches of a launch share."""

    launch: Launch
    heap: Heap
    observer: Observer
    parameters: int
    """Their address."""
    constants: Mapping[str, int]
    """The special registers that have one value for the launch."""
    most_steps: int
    by_thread: dict[tuple[str, int], Values] = field(default_factory=dict)
    """Special registers that are the same in every batch of a size."""


class Batch:
    def __init__(self, grid: Grid, blocks: Ints) -> None:
        self.grid, self.blocks, self.observer = grid, blocks, grid.observer
        launch = grid.launch
        self.spaces = Spaces(grid.heap, len(blocks), launch.block_warps, launch.shared_bytes)
        self._width = launch.block_warps * WARP
        is_thread = np.packbits(np.arange(self._width) < launch.block_threads, bitorder="little")
        self.alive = Lanes(np.tile(is_thread.view(np.uint32), len(blocks)))
        self.steps = 0
        self._by_block: dict[str, Values] = {}

    def special(self, name: str) -> Values:
        """Raises KeyError for a register that is not simulated."""
        if name in _CLOCKS:
            return np.array([self.steps * _CYCLES_A_STEP], np.uint64)
        if name in self.grid.constants:
            return np.array([self.grid.constants[name]], np.uint32)
        if name.startswith("%ctaid") or name == "%smid":
            if name not in self._by_block:
                self._by_block[name] = _compact(self._of_blocks(name), lambda v: np.repeat(v, self._width))
            return self._by_block[name]
        key = name, len(self.blocks)
        if key not in self.grid.by_thread:
            self.grid.by_thread[key] = _compact(
                self._of_threads(name), lambda v: np.tile(v, len(self.blocks))
            )
        return self.grid.by_thread[key]

    def describe(self, thread: int) -> str:
        launch, (block, within) = self.grid.launch, divmod(thread, self._width)
        return (
            f"thread {_position(within, launch.block)} of block {_position(self.blocks[block], launch.grid)}"
        )

    def _of_blocks(self, name: str) -> Ints:
        if name == "%smid":
            return self.blocks % self.grid.constants["%nsmid"]
        return _coordinate(self.blocks, self.grid.launch.grid, name)

    def _of_threads(self, name: str) -> Ints:
        threads = np.arange(self._width)
        if name.startswith("%tid"):
            return _coordinate(threads, self.grid.launch.block, name)
        if name.startswith("%lanemask_"):
            return _LANE_MASKS[name.removeprefix("%lanemask_")].astype(np.int64)[threads % WARP]
        return {"%laneid": threads % WARP, "%warpid": threads // WARP}[name]


class Activation:
    """A call of a function, by any of a batch's threads."""

    def __init__(self, batch: Batch, base: int, size: int) -> None:
        self.batch, self.registers = batch, dict[str, Values]()
        self.base, self.top = base, base + size
        """Of its frame in local memory."""
        self.arguments: dict[str, int] = {}
        """Where in its caller's frame its parameters and results lie."""
        self.held: Container[str] = ()
        """The registers that threads which are not running still need."""
        batch.spaces.grow_stack(self.top)

    def forget(self, registers: Iterable[str]) -> None:
        """Those that the running threads will not read again, unless others will."""
        for name in registers:
            if name not in self.held:
                self.registers.pop(name, None)


Step: TypeAlias = Callable[[Activation, Lanes], None]
Place: TypeAlias = tuple[int, ...]
"""For each call on the way, the position of its basic block and the callee's address. Last, a position."""


def _position(flat: int, shape: Dimensions) -> Dimensions:
    z, y, x = np.unravel_index(flat, shape[::-1])
    return int(x), int(y), int(z)


def _coordinate(flat: Ints, shape: Dimensions, name: str) -> Ints:
    axis = {"x": 0, "y": 1, "z": 2}[name.partition(".")[2]]
    return flat // math.prod(shape[:axis]) % shape[axis]


def _compact(values: Ints, spread: Callable[[Values], Values]) -> Values:
    narrow = values.astype(np.uint32)
    return narrow[:1] if (values == values[0]).all() else spread(narrow)
