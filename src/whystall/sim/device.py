"""A GPU as a program sees it: memory, modules and launches."""

import math
import random
import sys
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from whystall.hardware.gpu import Gpu
from whystall.profile import Caveat
from whystall.profile.arrays import Ints
from whystall.sim.faults import LaunchError
from whystall.sim.memory.heap import Heap
from whystall.sim.ptx.batch import Batch, Grid
from whystall.sim.ptx.executor import Executor
from whystall.sim.ptx.linking import Loaded
from whystall.sim.ptx.program import Program
from whystall.sim.resources import assembled
from whystall.sim.simulation import Simulation
from whystall.sim.stream import WARP, Dimensions, Launch
from whystall.sim.timing.lowering import Source
from whystall.symbols.names import demangle, short_name
from whystall.symbols.ptx import parse_module

# Shorter arrays would not hide Python's time for each.
_LEAST_BATCH_THREADS = 8192
_MOST_LOCAL_BYTES = 1 << 30
_MOST_BLOCK, _MOST_GRID, _MOST_THREADS = (1024, 1024, 64), (2**31 - 1, 65_535, 65_535), 1024
# What ptxas uses beyond the values that PTX has live, roughly.
_SPARE_REGISTERS, _MOST_REGISTERS = 8, 255
_GRID_WORKSPACE_BYTES = 64


class Resources(NamedTuple):
    registers: int
    shared_bytes: int
    """Static."""
    local_bytes: int
    max_threads: int
    spill_loads: int
    spill_stores: int


class Device:
    def __init__(self, simulation: Simulation, heap: Heap, *, uses_ptxas: bool = True) -> None:
        self.gpu: Gpu = simulation.gpu
        self.heap, self._simulation, self._uses_ptxas = heap, simulation, uses_ptxas
        self._kernels: dict[tuple[Loaded, str], tuple[Program, Resources]] = {}

    def load(self, text: str, name: str) -> Loaded:
        return Loaded(parse_module(text, name), self.heap)

    def resources(self, loaded: Loaded, kernel: str) -> Resources:
        return self._kernel(loaded, kernel)[1]

    def launch(
        self,
        loaded: Loaded,
        kernel: str,
        grid: Dimensions,
        block: Dimensions,
        shared_bytes: int,
        arguments: Sequence[bytes],
        *,
        is_cooperative: bool = False,
    ) -> float:
        """Runs it, and gives the modelled seconds. `shared_bytes` are the dynamic ones."""
        (program, resources), simulation = self._kernel(loaded, kernel), self._simulation
        launch = Launch(
            demangle(kernel), grid, block, program.shared_bytes + shared_bytes, resources.registers
        )
        self._check(launch, program, resources, is_cooperative=is_cooperative)
        blocks = np.arange(0) if is_cooperative else self._sample(launch)
        count = len(blocks) or launch.blocks
        observer = simulation.observer(launch, count, len(program.operations))
        parameters = self._place(program, arguments)
        workspace = parameters + -(-program.parameter_bytes // 8) * 8
        constants = self._constants(launch, shared_bytes, workspace * is_cooperative)
        shared = Grid(
            launch, self.heap, observer, parameters, constants, _print, simulation.options.most_steps
        )
        # All the blocks of a cooperative launch wait for each other, whatever memory that takes.
        step = count if is_cooperative else self._batch_blocks(launch, resources)

        def report(before: int, ended: int) -> None:
            simulation.report_progress(launch, before + ended, count)

        for first in range(0, count, step):
            report(first, 0)
            chosen = (
                blocks[first : first + step] if len(blocks) else np.arange(first, min(first + step, count))
            )
            observer.begin(chosen)
            Executor(program, Batch(shared, chosen), partial(report, first)).run()
        self.heap.free(parameters)
        facts = {
            "footprint": float(self.heap.allocated()),
            "debug_build": float(loaded.module.is_debug_build),
        }
        source = Source(program.skips, resources.spill_loads, resources.spill_stores)
        return simulation.finish(observer, launch, program.operations, source, facts)

    def _batch_blocks(self, launch: Launch, resources: Resources) -> int:
        """A wave, so that the blocks which share L2 and can wait for each other are those of the hardware."""
        wave, threads = (
            min(self._simulation.resident_blocks(launch).values()) * self.gpu.sm_count,
            launch.block_warps * WARP,
        )
        most = _MOST_LOCAL_BYTES // max(threads * resources.local_bytes, 1)
        return max(min(max(wave, _LEAST_BATCH_THREADS // threads), most), 1)

    def _kernel(self, loaded: Loaded, kernel: str) -> tuple[Program, Resources]:
        if (loaded, kernel) not in self._kernels:
            program, module, gpu = Program(loaded, kernel), loaded.module, self.gpu
            directives = program.kernel.directives
            stated = directives.get("reqntid") or directives.get("maxntid") or (_MOST_THREADS,)
            most = min(math.prod(stated[:3]) or _MOST_THREADS, _MOST_THREADS)
            real = (
                assembled(module.text, module.target, kernel, gpu.compute_capability)
                if self._uses_ptxas
                else None
            )
            if real:
                registers, spills = real.registers, (real.spill_loads // 4, real.spill_stores // 4)
            else:
                # ptxas computes a value again if that lets more warps in, and any block must fit.
                registers, spills = (
                    min(program.most_live + _SPARE_REGISTERS, gpu.registers_per_sm // most, _MOST_REGISTERS),
                    (0, 0),
                )
            if not real and self._uses_ptxas:
                said = "ptxas is missing or refused the PTX, so registers are estimated and spills unknown."
                self._simulation.caveats.append(Caveat("assumed-registers", said))
            most = next(
                (n for n in range(most, 0, -WARP) if gpu.resident_blocks(n, registers, 0)["registers"]), 0
            )
            frame = max(code.frame_size for code in program.codes.values())
            self._kernels[loaded, kernel] = (
                program,
                Resources(registers, program.shared_bytes, frame, most, *spills),
            )
        return self._kernels[loaded, kernel]

    def _check(self, launch: Launch, program: Program, resources: Resources, *, is_cooperative: bool) -> None:
        name, required = short_name(launch.name), program.kernel.directives.get("reqntid")
        sizes = zip((*launch.grid, *launch.block), (*_MOST_GRID, *_MOST_BLOCK), strict=True)
        if not all(0 < size <= most for size, most in sizes) or launch.block_threads > _MOST_THREADS:
            raise LaunchError(f"{name}: no GPU takes a grid of {launch.grid} with blocks of {launch.block}")
        if required and (*required, 1, 1)[:3] != launch.block:
            raise LaunchError(f"{name}: it needs blocks of {required}, not {launch.block}")
        resident = min(self._simulation.resident_blocks(launch).values())
        if launch.block_threads > resources.max_threads:
            raise LaunchError(f"{name}: it takes at most {resources.max_threads} threads in a block")
        if is_cooperative and launch.blocks > resident * self.gpu.sm_count:
            raise LaunchError(
                f"{name}: a cooperative launch can have only {resident * self.gpu.sm_count} blocks"
            )

    def _sample(self, launch: Launch) -> Ints:
        """Empty if all blocks run."""
        wanted, seed = self._simulation.options.sampled_blocks, self._simulation.options.seed
        if wanted is None or wanted >= launch.blocks:
            return np.arange(0)
        said = (
            f"Only {wanted:,} blocks of each launch ran, chosen at random with the seed {seed}. "
            "Counts are scaled up. DRAM traffic is unknown and may make times too long, "
            "and the program's results are wrong."
        )
        self._simulation.caveats.append(Caveat("sampled", said))
        return np.array(sorted(random.Random(seed).sample(range(launch.blocks), wanted)))

    def _place(self, program: Program, arguments: Sequence[bytes]) -> int:
        address = self.heap.allocate(program.parameter_bytes + _GRID_WORKSPACE_BYTES)
        if address is None:
            raise LaunchError("the device's memory is full")
        for offset, data in zip(program.parameters.values(), arguments, strict=True):
            self.heap.view(address + offset, len(data))[:] = np.frombuffer(data, np.uint8)
        return address

    def _constants(self, launch: Launch, shared_bytes: int, workspace: int) -> dict[str, int]:
        """A cooperative grid finds the counter of its barrier through two of them."""
        shapes = {"%ntid": launch.block, "%nctaid": launch.grid}
        return {
            f"{name}.{axis}": n
            for name, shape in shapes.items()
            for axis, n in zip("xyz", shape, strict=True)
        } | {
            "%nsmid": self.gpu.sm_count,
            "%nwarpid": self.gpu.threads_per_sm // WARP,
            "%dynamic_smem_size": shared_bytes,
            "%total_smem_size": launch.shared_bytes,
            "%envreg1": workspace >> 32,
            "%envreg2": workspace & 0xFFFFFFFF,
        }


def _print(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
