"""A simulation on one GPU, which times each observed launch and adds it to the profile."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from whystall.errors import WhystallError
from whystall.hardware.gpu import Gpu
from whystall.profile import Profile, ProfileWarning, SourceStamp
from whystall.sim.faults import LaunchError, Refusal
from whystall.sim.figures import Figures, counted_figures, grid_counts, timed_figures
from whystall.sim.launch import Launch, Operation
from whystall.sim.launch_profile import LaunchProfile
from whystall.sim.observer import Observation
from whystall.sim.observer.lengths import Leaders
from whystall.sim.observer.sample import Sample
from whystall.sim.replays import Replays
from whystall.sim.streams import Schedule
from whystall.sim.timeline import spans_of
from whystall.sim.timing import lowering, time_launch
from whystall.sim.timing.copy_unit import bulk_loaded_lines, sectors_of
from whystall.sim.timing.paths import MachineCode
from whystall.sim.timing.unevenness import Unevenness
from whystall.sim.timing.what_if import WhatIf
from whystall.sim.timing.workload import Totals, Workload, paths_of
from whystall.symbols.names import short_name

DEFAULT_STEPS = 10_000_000
# Launches that depend on their data reach a few different sets of a kernel's operations, again and again.
_MAX_LOWERINGS = 32


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Options:
    max_steps: int = DEFAULT_STEPS
    sampled_blocks: int | None = None
    """The number of blocks to run of each launch, or None for all."""
    seed: int = 0
    progress: Callable[[str, int, int], None] | None = None
    """A callback that gets a kernel's name, how many of its blocks are done, and how many there are."""
    jobs: int = field(default_factory=available_cores)
    meanwhile: Sequence[Callable[[], object]] = ()
    """Short tasks that are done once, while a program's host code runs and the simulator would only wait."""
    devices: int = 1
    """The number of GPUs that a program sees."""
    warm_caches: bool = False
    """Whether L2 keeps its contents from one launch to the next. Nsight Compute by default does not."""
    quotes_source: bool = True
    """Whether a failed assertion prints its expression."""


class Simulation:
    def __init__(self, gpu: Gpu, options: Options) -> None:
        self.gpu, self.options = gpu, options
        self.warnings: list[ProfileWarning] = []
        self.source_stamps: dict[str, SourceStamp] = {}
        self.schedule = Schedule(gpu)
        self.activities = self.schedule.activities
        self._profile = LaunchProfile(gpu.name)
        self._replays = Replays(gpu, options.jobs)
        self._figures: dict[tuple[lowering.PtxDetails, Hashable], Figures] = {}
        self._machine_code: dict[lowering.PtxDetails, dict[Hashable, MachineCode]] = {}
        """For each kernel, its code for the spaces and operations that launches used, the latest last."""

    @property
    def launch_count(self) -> int:
        return self._profile.launch_count

    def resident_blocks(self, launch: Launch) -> dict[str, int]:
        limits = self.gpu.resident_blocks(
            launch.block_threads, launch.registers, launch.shared_bytes, launch.barriers, launch.carveout
        )
        if lacking := [resource.replace("_", " ") for resource, blocks in limits.items() if not blocks]:
            raise LaunchError(
                f"{short_name(launch.name)}: a block of {launch.block_threads:,} threads, with "
                f"{launch.registers} registers each and {launch.shared_bytes:,} bytes of shared memory, "
                f"needs more {lacking[0]} than {self.gpu.name} has",
                Refusal.DEVICE_LIMITS if limits["registers"] else Refusal.REGISTERS,
            )
        return limits

    def report_progress(self, launch: Launch, done: int, blocks: int) -> None:
        if self.options.progress:
            self.options.progress(short_name(launch.name), done, blocks)

    def figures_of(
        self, observed: Observation, operations: Sequence[Operation], details: lowering.PtxDetails | None
    ) -> Figures:
        """Time a launch, unless an earlier launch of its kernel was observed to do exactly the same.

        `details` is None for a trace.
        """
        if details is None:
            lowered = lowering.of_machine_code(operations)
            code = MachineCode(lowered, operations, self.gpu, observed.launch.registers)
            return self._timed(observed, code)
        key = details, observed.fingerprint()
        if key not in self._figures:
            self._figures[key] = self._timed(observed, self._lowered(observed, operations, details))
        return self._figures[key]

    def add_launch(self, figures: Figures, facts: Mapping[str, float]) -> None:
        self._profile.add(figures, facts)
        self._replays.add_launch(figures)

    def profile(self) -> Profile:
        if not self._profile.launch_count:
            causes = [warning.message for warning in self.warnings if warning.code != "assumed-gpu"]
            raise WhystallError("\n  ".join(["no kernel was launched.", *causes]))
        profile = self._profile.build(self.warnings)
        spans = spans_of(self.activities, self.gpu)
        return replace(profile, source_stamps=self.source_stamps, replayer=self._replays, spans=spans)

    def _timed(self, observed: Observation, code: MachineCode) -> Figures:
        launch = observed.launch
        counted = counted_figures(observed, code.operations, self.gpu)
        limits = self.resident_blocks(launch) | code.limits
        reads = counted.dram_sectors("dram_read_bytes")
        writes = counted.dram_sectors("dram_bytes") - reads
        totals = Totals(counted.counted["warp_instructions"].sum(), reads, writes, observed.contention)
        sample, executed = observed.sample, counted.counted["warp_instructions"]
        if observed.leaders:
            totals = _as_led(totals, observed.leaders, counted, sample, code)
        if observed.blocks < launch.blocks:
            missed = observed.counts["dram_read_sectors"].sum() * launch.blocks / observed.blocks
            sample = sample.with_fewer_misses(reads / max(missed, 1))
        work = Workload(launch, limits, code, sample, paths_of(code, sample), totals)
        unevenness = Unevenness(observed.lengths, observed.straggler, executed) if observed.lengths else None
        timed = time_launch(self.gpu, work, unevenness)
        figures = timed_figures(counted, timed, limits, self.gpu)
        figures.facts["warm_caches"] = observed.has_warm_caches
        if observed.reachable_bytes:
            figures.facts["footprint"] = observed.reachable_bytes
        self._replays.offer(figures, WhatIf(self.gpu, work, timed, grid_counts(figures)))
        if observed.blocks < launch.blocks:
            # Blocks that are far apart share no data, so L2 would seem to miss far more than it does.
            del figures.modelled["dram_bytes"], figures.modelled["dram_read_bytes"]
        return figures

    def _lowered(
        self, observed: Observation, operations: Sequence[Operation], details: lowering.PtxDetails
    ) -> MachineCode:
        spaces, (ran,) = observed.spaces(), observed.warp_instructions.nonzero()
        kept, key = self._machine_code.setdefault(details, {}), (*spaces.items(), ran.tobytes())
        if (code := kept.pop(key, None)) is None:
            lowered = lowering.of_ptx(operations, details, spaces, ran.tolist())
            code = MachineCode(lowered, operations, self.gpu, observed.launch.registers)
        kept[key] = code
        if len(kept) > _MAX_LOWERINGS:
            del kept[next(iter(kept))]
        return code


def _as_led(totals: Totals, leaders: Leaders, counted: Figures, sample: Sample, code: MachineCode) -> Totals:
    """Allow for the sampled blocks doing more or less than others, in a cluster or in a persistent kernel."""
    # A block takes as long as its cluster's first, so the grid is scaled as if all were like that one.
    totals = totals._replace(warp_instructions=totals.warp_instructions * leaders.over_mean_block)
    sampled = sectors_of(bulk_loaded_lines(sample, code))
    if not sampled or "bulk_load_sectors" not in counted.counted:
        return totals
    share = counted.counted["bulk_load_sectors"].sum() * len(sample.operation) / totals.warp_instructions
    reads = counted.modelled["dram_read_bytes"]
    is_copy = [each.recipe in (("UTMALDG",), ("UTMAPF",)) for each in code.operations]
    return totals._replace(
        longest_block=leaders.longest_over_mean,
        copied_part=reads[is_copy].sum() / max(reads.sum(), 1),
        copy_weight=share / sampled or 1,
    )
