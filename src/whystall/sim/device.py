"""A GPU as a program sees it: memory, modules and launches. It is independent of any API."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from whystall.hardware.gpu import MAX_BLOCK_THREADS
from whystall.profile import ProfileWarning
from whystall.sim.cluster_shapes import clustered
from whystall.sim.execution.executor import Executor, Outcome, Work
from whystall.sim.execution.heap import Heap
from whystall.sim.execution.kernel import Kernel
from whystall.sim.execution.library import Service
from whystall.sim.execution.messages import warnings_of
from whystall.sim.execution.repeats import Repeats
from whystall.sim.execution.state import BARRIERS
from whystall.sim.faults import LaunchError, Refusal
from whystall.sim.figures import Figures
from whystall.sim.launch import MAX_BLOCK, MAX_GRID, MAX_REGISTERS, WARP, Dimensions, Launch, ceil_div
from whystall.sim.ptx.kernel_code import translation_of
from whystall.sim.ptx.linking import LoadedModule
from whystall.sim.ptx.program import Program
from whystall.sim.ptxas import Assembled, assembled
from whystall.sim.simulation import Simulation
from whystall.sim.streams import Slot
from whystall.sim.timing.lowering import PtxDetails
from whystall.sim.tools import ToolPool
from whystall.symbols.names import demangle, short_name
from whystall.symbols.ptx import parse_units
from whystall.symbols.ptx.languages import language_of

# ptxas uses about this many registers beyond the values that are live in the PTX.
_SPARE_REGISTERS = 8


class Resources(NamedTuple):
    """The resources that a kernel needs of an SM."""

    registers: int
    shared_bytes: int
    """The static shared memory of a block."""
    local_bytes: int
    max_threads: int
    barriers: int
    spilled_words: int


class Configuration(NamedTuple):
    grid: Dimensions
    block: Dimensions
    shared_bytes: int = 0
    """The dynamic shared memory of a block."""
    is_cooperative: bool = False
    carveout: int | None = None
    cluster: Dimensions | None = None
    """The blocks of each cluster, as the launch's attribute gives them."""


@dataclass(eq=False)
class _Prepared:
    kernel: Kernel
    resources: Resources
    details: PtxDetails
    last_work: tuple[Configuration, Work] | None = None

    @cached_property
    def name(self) -> str:
        return demangle(self.kernel.program.kernel.name)

    @cached_property
    def language_facts(self) -> dict[str, float]:
        language = language_of(self.kernel.program.module, self.kernel.program.kernel.name)
        return {f"written_in.{language}": 1.0} if language else {}


class Device:
    """A simulated GPU. Use it in a `with`, which ends its threads and frees the memory that it shares."""

    def __init__(self, simulation: Simulation, *, uses_ptxas: bool = True) -> None:
        options = simulation.options
        self.gpu = simulation.gpu
        self.heap = Heap()
        self.architecture = round(self.gpu.compute_capability * 10)
        """The compute capability as an integer, such as 80 for sm_80."""
        self.count = options.devices
        """How many such GPUs the program sees. They share the heap, and each has its own engines."""
        self.jobs = options.jobs
        self.schedule = simulation.schedule
        self.quotes_source = options.quotes_source
        self.patience: int | None = None
        """If it is set, a launch that has only polled memory for so many rounds raises a PollingError."""
        self.assemblers: dict[str | None, Sequence[str]] = {}
        """The command for ptxas, for each language whose compiler has its own."""
        self._simulation, self._uses_ptxas = simulation, uses_ptxas
        self._executor = Executor(
            self.gpu,
            self.heap,
            options.jobs,
            options.max_steps,
            simulation.report_progress,
            keeps_l2=options.warm_caches,
        )
        self._repeats = Repeats[Figures](self.heap)
        self._kernels: dict[tuple[LoadedModule, str], _Prepared] = {}
        self._last_key: object = None
        self._warned = set[tuple[str, str]]()
        self.services: dict[str, Service] = {}
        """The functions that the front end lets kernels call, by their names in PTX."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.close()
        self.heap.close()

    def load(self, text: str, name: str) -> LoadedModule:
        module = parse_units(text, name)
        self._simulation.source_stamps |= module.source_stamps
        return LoadedModule(module, self.heap)

    def resources(self, loaded: LoadedModule, kernel: str) -> Resources:
        return self._prepared(loaded, kernel).resources

    def check(self, loaded: LoadedModule, kernel: str, configuration: Configuration) -> None:
        """Raise a LaunchError if the GPU would refuse the launch."""
        self._work(self._prepared(loaded, kernel), configuration)

    def can_host_observe(self, loaded: LoadedModule, kernel: str) -> bool:
        """Tell whether the program could notice when a kernel runs: by its output, or in shared memory."""
        findings = self._prepared(loaded, kernel).kernel.translation.findings
        return bool(findings.library_calls) or self.heap.is_shared

    def launch(
        self, loaded: LoadedModule, kernel: str, configuration: Configuration, arguments: Sequence[bytes]
    ) -> float:
        """Run a kernel, and return its modelled time in seconds."""
        prepared = self._prepared(loaded, kernel)
        if prepared.last_work is None or prepared.last_work[0] != configuration:
            prepared.last_work = configuration, self._work(prepared, configuration)
        work = prepared.last_work[1]
        if self.patience:
            work = work._replace(patience=self.patience)
        prepared.kernel.pass_arguments(arguments, is_cooperative=configuration.is_cooperative)
        key = prepared, configuration, *arguments
        # With warm caches a launch's time also depends on what ran before it.
        before, self._last_key = self._last_key if self._simulation.options.warm_caches else None, key
        figures = self._repeats.run((before, key), lambda: self._run(prepared, work))
        facts = {"debug_build": float(loaded.module.is_debug_build), **prepared.language_facts}
        self._simulation.add_launch(figures, facts)
        return figures.totals["seconds"]

    def schedule_launch(
        self,
        slot: Slot,
        loaded: LoadedModule,
        kernel: str,
        configuration: Configuration,
        arguments: Sequence[bytes],
    ) -> float:
        """Run a kernel in a stream, and return the modelled time at which it ends."""
        position = self._simulation.launch_count
        seconds = self.launch(loaded, kernel, configuration, arguments)
        launch = position if self._simulation.launch_count > position else None
        name = self._prepared(loaded, kernel).name
        return self.schedule.add_kernel(slot, name, math.prod(configuration.grid), seconds, launch)

    def _run(self, prepared: _Prepared, work: Work) -> tuple[Outcome, Figures]:
        outcome = self._executor.run(work)
        if outcome.hazards is not None:
            for warning in warnings_of(outcome.hazards, work.kernel.program, work.launch):
                # With sampling, memory may be unwritten only because the blocks that write it were left out.
                is_meaningless = (
                    warning.code == "uninitialized-read" and self._simulation.options.sampled_blocks
                )
                if not is_meaningless and (prepared.name, warning.code) not in self._warned:
                    self._warned.add((prepared.name, warning.code))
                    self._simulation.warnings.append(warning)
        observed = replace(outcome.observation, reachable_bytes=sum(each.size for each in outcome.touched))
        figures = self._simulation.figures_of(observed, work.kernel.operations, prepared.details)
        return outcome, figures

    def _work(self, prepared: _Prepared, configuration: Configuration) -> Work:
        grid, block, dynamic_bytes, is_cooperative, carveout, cluster = configuration
        grid, cluster = clustered(prepared.name, prepared.kernel.program.kernel, grid, cluster, self.gpu)
        needs = prepared.resources
        launch = Launch(
            prepared.name,
            grid,
            block,
            needs.shared_bytes + dynamic_bytes,
            needs.registers,
            needs.barriers,
            carveout,
            cluster,
            needs.spilled_words,
        )
        _check_shape(launch, prepared.kernel.program)
        name = short_name(launch.name)
        resident = min(self._simulation.resident_blocks(launch).values())
        if launch.block_threads > needs.max_threads:
            raise LaunchError(
                f"{name}: it takes at most {needs.max_threads} threads in a block", Refusal.LAUNCH_BOUNDS
            )
        if is_cooperative and launch.blocks > (wave := resident * self.gpu.sm_count):
            raise LaunchError(
                f"{name}: a cooperative launch can have only {wave} blocks", Refusal.COOPERATIVE_GRID
            )
        blocks = range(launch.blocks) if is_cooperative else self._blocks_to_run(launch)
        return Work(prepared.kernel, launch, blocks, resident, is_cooperative)

    def _blocks_to_run(self, launch: Launch) -> Sequence[int]:
        wanted, seed = self._simulation.options.sampled_blocks, self._simulation.options.seed
        if wanted is None or wanted >= launch.blocks:
            return range(launch.blocks)
        message = (
            f"Only {wanted:,} blocks of each launch ran, chosen at random with the seed {seed}. "
            "Counts are scaled up. DRAM traffic is unknown and may make times too long, "
            "and the program's results are wrong."
        )
        self._simulation.warnings.append(ProfileWarning("sampled", message))
        size = launch.cluster_blocks
        clusters = random.Random(seed).sample(range(launch.blocks // size), ceil_div(wanted, size))
        return [cluster * size + rank for cluster in sorted(clusters) for rank in range(size)]

    def _prepared(self, loaded: LoadedModule, name: str) -> _Prepared:
        if (loaded, name) not in self._kernels:
            program = Program(loaded.module, name)
            with ToolPool(1) as pool:
                answer = pool.submit(self._ask_ptxas, program)
                kernel = Kernel(program, translation_of(program), loaded, self.heap)
                kernel.services, found = self.services, answer.result()
            spills = (found.spill_loads // 4, found.spill_stores // 4) if found else (0, 0)
            details = PtxDetails(program.skips, *spills, program.loops, found.lines if found else ())
            self._kernels[loaded, name] = _Prepared(kernel, self._resources(kernel, found), details)
        return self._kernels[loaded, name]

    def _ask_ptxas(self, program: Program) -> Assembled | None:
        if not self._uses_ptxas:
            return None
        command = self.assemblers.get(language_of(program.module, program.kernel.name), ())
        found = assembled(program.module, program.kernel.name, self.architecture, command)
        if found is None:
            message = "ptxas is missing or refused the PTX, so registers are estimated and spills unknown."
            self._simulation.warnings.append(ProfileWarning("assumed-registers", message))
        return found

    def _resources(self, kernel: Kernel, found: Assembled | None) -> Resources:
        """Work out a kernel's resources. Its registers are estimated if ptxas did not report them."""
        gpu, program = self.gpu, kernel.program
        directives = program.kernel.directives
        stated = directives.get("reqntid") or directives.get("maxntid") or (MAX_BLOCK_THREADS,)
        threads = min(math.prod(stated[:3]) or MAX_BLOCK_THREADS, MAX_BLOCK_THREADS)
        # ptxas recomputes values to save registers where it must, so the largest block always fits.
        estimate = min(
            kernel.translation.max_live_words + _SPARE_REGISTERS,
            gpu.registers_per_sm // threads,
            MAX_REGISTERS,
        )
        registers = found.registers if found else estimate
        fitting = (n for n in range(threads, 0, -WARP) if gpu.resident_blocks(n, registers, 0)["registers"])
        barriers = _barriers(program) if found is None or found.barriers is None else found.barriers
        local_bytes = kernel.translation.max_frame_bytes
        spilled = min(max(found.frame_bytes - local_bytes, 0), found.spill_stores) // 4 if found else 0
        return Resources(registers, program.shared_bytes, local_bytes, next(fitting, 0), barriers, spilled)


def _check_shape(launch: Launch, program: Program) -> None:
    name, required = short_name(launch.name), program.kernel.directives.get("reqntid")
    sizes = zip((*launch.grid, *launch.block), (*MAX_GRID, *MAX_BLOCK), strict=True)
    if not all(0 < size <= limit for size, limit in sizes) or launch.block_threads > MAX_BLOCK_THREADS:
        raise LaunchError(
            f"{name}: no GPU takes a grid of {launch.grid} with blocks of {launch.block}. "
            f"A block has at most {MAX_BLOCK_THREADS:,} threads"
        )
    if required and (*required, 1, 1)[:3] != launch.block:
        raise LaunchError(f"{name}: it needs blocks of {required}, not {launch.block}", Refusal.LAUNCH_BOUNDS)


def _barriers(program: Program) -> int:
    """Count a block's barriers: all up to the highest that it names, or all if a register names one."""
    numbers = [
        each.operands["red" in each.modifiers]
        for each in program.operations
        if each.opcode in ("bar", "barrier")
        and {"warp", "cluster"}.isdisjoint(each.modifiers)
        and len(each.operands) > ("red" in each.modifiers)
    ]
    counts = (number + 1 if isinstance(number, int) else BARRIERS for number in numbers)
    return min(max([0, *counts]), BARRIERS)
