"""Every GPU metric and fact that a model or a rule may use.

Readers translate into these names, which is why one model serves all of them. A family has members
named `family.member`, and its bare name stands for their sum.
"""

from dataclasses import dataclass
from enum import Enum, auto

FRACTION = "fraction"
UNACCOUNTED = "unaccounted"
"""This member of a family holds what the other members miss of a known whole."""

# A ratio's two counters may come from different passes, so a true 0% or 100% can read a little beyond.
SHARE_TOLERANCE = 0.03


class Combine(Enum):
    """Says how the values of several launches become one."""

    SUM = auto()
    MEAN = auto()
    AGREE = auto()
    """The result is missing unless all launches have the same value."""


class Family(Enum):
    PARTS = auto()
    """The members split a whole, so one that a launch does not list is 0."""
    SEPARATE = auto()
    """The members are measured one by one, so one that is not listed is missing."""


@dataclass(frozen=True)
class Term:
    unit: str
    combine: Combine
    weight: str | None = None
    """A mean of ratios is weighted by this metric, their denominator, or else by time."""
    family: Family | None = None


def _summed(unit: str, *, family: Family | None = None) -> Term:
    return Term(unit, Combine.SUM, family=family)


def _fraction(*, weight: str | None = None, family: Family | None = None) -> Term:
    return Term(FRACTION, Combine.MEAN, weight, family)


def _agreed(unit: str) -> Term:
    return Term(unit, Combine.AGREE)


VOCABULARY = {
    "seconds": _summed("seconds"),
    "cycles": _summed("cycles"),
    "launches": _summed("launches"),  # for inputs in which a track is not one launch
    # Issue slots
    "active": _fraction(),  # of elapsed cycles, those in which a scheduler holds a warp
    "sm_active": _fraction(),  # those in which an SM does
    "issue_active": _fraction(),  # of those, the cycles in which it issues
    "warp_states": _fraction(family=Family.PARTS),  # of all warp-cycles, by stall reason
    # If only a few reasons were recorded, without their whole, this is each one's part of those few.
    "chosen_stalls": _fraction(family=Family.PARTS),
    "samples": _summed("samples", family=Family.PARTS),  # by stall reason
    "samples_not_issued": _summed("samples"),
    # Instructions
    "warp_instructions": _summed("instructions"),
    "threads_reached": _summed("lanes"),
    "thread_instructions": _summed("lanes"),
    "lane_use": _fraction(weight="warp_instructions"),  # for inputs that lack the two counts above
    "divergent_branches": _summed("branches"),
    "instruction_mix": _summed("instructions", family=Family.PARTS),  # by unit
    "thread_instruction_mix": _summed("lanes", family=Family.SEPARATE),
    "fp32_operations": _summed("operations"),  # additions and multiplications; a fused one is two
    "fp64_operations": _summed("operations"),
    "fp16_operations": _summed("operations"),
    "tensor_operations": _summed("operations"),  # in the format that keeps the tensor cores busiest
    "routine_instructions": _summed("instructions"),  # in the compiler's routines for division and the like
    "code_size": _agreed("instructions"),  # distinct ones that were executed
    "latency": _summed("lane-cycles"),  # from issue to completion
    "exposed_latency": _summed("lane-cycles"),  # those in which the warp's scheduler issued nothing
    "completed": _summed("cycles", family=Family.PARTS),  # of SMs, by the warp instructions that end in one
    "pipe_a": _fraction(),  # GPGPU-Sim's duty cycle, which is of its write-back width
    "watts": Term("watts", Combine.MEAN),
    # Memory
    "global_requests": _summed("requests"),
    "global_sectors": _summed("sectors"),
    "global_sectors_ideal": _summed("sectors"),
    # The sectors beyond the ideal, by the kernel's argument, on lines that access several arrays
    "excess_by_argument": _summed("sectors", family=Family.PARTS),
    "load_requests": _summed("requests"),  # global loads, as L1 counts them
    "load_sectors": _summed("sectors"),
    "bulk_load_sectors": _summed("sectors"),  # those of load_sectors that bulk and tensor copies read
    "store_requests": _summed("requests"),
    "store_sectors": _summed("sectors"),
    # Bytes asked for over bytes in the sectors. Lanes that share a word take it above 1.
    "load_efficiency": Term("ratio", Combine.MEAN, "load_sectors"),
    "store_efficiency": Term("ratio", Combine.MEAN, "store_sectors"),
    "narrow_loads": _summed("requests"),  # global, and within about 4 bytes a lane
    "atomic_requests": _summed("requests"),  # global
    "local_requests": _summed("requests"),
    "local_sectors": _summed("sectors"),
    "texture_sectors": _summed("sectors"),  # of surfaces too
    "shared_requests": _summed("requests"),
    "shared_wavefronts": _summed("wavefronts"),
    "shared_wavefronts_ideal": _summed("wavefronts"),
    "l1_sectors": _summed("sectors"),
    "l1_hit_rate": _fraction(weight="l1_sectors"),
    "l1_load_hit_rate": _fraction(weight="load_sectors"),
    "l2_sectors": _summed("sectors"),
    "l2_hit_rate": _fraction(weight="l2_sectors"),
    "l2_load_sectors": _summed("sectors"),  # read by the SMs
    "l2_load_misses": _summed("sectors"),
    "dram_bytes": _summed("bytes"),
    "dram_read_bytes": _summed("bytes"),
    "written_bytes": _summed("bytes"),  # a sector counts once for as long as L2 holds it
    "footprint": _agreed("bytes"),  # the allocations that the kernel touched, or all that it could reach
    # Utilization: of the peak over elapsed cycles, but over active cycles for L1 and the pipes
    "dram_utilization": _fraction(),
    "l2_utilization": _fraction(),
    "l1_utilization": _fraction(),
    "shared_utilization": _fraction(),  # the part of L1's peak that shared memory takes
    "compute_utilization": _fraction(),
    "issue_utilization": _fraction(),
    "pipe_utilization": _fraction(family=Family.SEPARATE),
    # The launch
    "blocks": _agreed("blocks"),
    "block_threads": _agreed("threads"),
    "registers": _agreed("registers"),  # for each thread
    "block_shared_bytes": _agreed("bytes"),
    "waves": _agreed("waves"),  # blocks over those that the whole device holds at once
    "longest_block": Term("ratio", Combine.MEAN),  # its instructions over those of the mean block
    "lost_to_long_blocks": _fraction(),  # of the time, what blocks of equal length would save
    "occupancy": _fraction(),
    "occupancy_possible": _fraction(),
    "blocks_by_registers": _agreed("blocks"),  # how many blocks each resource lets an SM hold
    "blocks_by_shared_memory": _agreed("blocks"),
    "blocks_by_warps": _agreed("blocks"),
    "blocks_by_barriers": _agreed("blocks"),
    "blocks_by_tensor_memory": _agreed("blocks"),
    "blocks_by_slots": _agreed("blocks"),
    "written_in": _fraction(family=Family.SEPARATE),  # 1 for a kernel's language, unless that is CUDA C++
    "debug_build": _fraction(),  # 1 if compiled without optimization
    "excludes_launch_overhead": _fraction(),  # 1 if its time leaves out the fixed cost of a launch
    "filtered": _fraction(),  # 1 if the profiler was told to record only some launches
    "warm_caches": _fraction(),  # 1 if L2 kept what earlier launches left in it, and 0 if it was emptied
    "low_seconds": _summed("seconds"),  # the range in which a modelled time is likely to lie on hardware
    "high_seconds": _summed("seconds"),
    # What the simulator found by timing the launch again, as if a rule's fix had been made
    "replayed_gain": _fraction(family=Family.SEPARATE),  # of the time, by rule
    "fixed_together": _fraction(family=Family.SEPARATE),  # 1 for the rules whose fixes were also combined
    "gain_together": _fraction(),
    "next_utilization": _fraction(family=Family.SEPARATE),  # after those fixes, by resource
    "shares_after": _fraction(family=Family.SEPARATE),  # of the slots, as RULE/CAUSE or together/CAUSE
    # The device
    "sm_count": _agreed("SMs"),
    "compute_capability": _agreed("version"),  # as in 8.6
    "fp64_slowdown": _agreed("ratio"),  # FP32's peak over FP64's
    "schedulers": _agreed("schedulers"),  # for each SM
    "threads_per_sm": _agreed("threads"),
    "blocks_per_sm": _agreed("blocks"),
    "registers_per_sm": _agreed("registers"),
    "shared_bytes_per_sm": _agreed("bytes"),
    "shared_bytes_per_block": _agreed("bytes"),  # the most that a kernel can opt in to
    "shared_bytes_reserved": _agreed("bytes"),  # by the driver, in each block
    "l2_bytes": _agreed("bytes"),
    "memory_bytes": _agreed("bytes"),
    "l1_latency": _agreed("cycles"),  # of a load that is served there, from issue to use
    "l2_latency": _agreed("cycles"),
    "dram_latency": _agreed("cycles"),
    "rated_clock_mhz": _agreed("MHz"),
    "rated_dram_gb_per_second": _agreed("GB/s"),
    # Its peaks at the clocks of the launch, which a profiler holds below the rated ones
    "clock_mhz": Term("MHz", Combine.MEAN),
    "dram_gb_per_second": Term("GB/s", Combine.MEAN),
    "fp32_peak": Term("operations/s", Combine.MEAN),
    "fp64_peak": Term("operations/s", Combine.MEAN),
    "fp16_peak": Term("operations/s", Combine.MEAN),
    "tensor_peak": Term("operations/s", Combine.MEAN),  # in the format of tensor_operations
    "l2_bytes_per_cycle": Term("bytes", Combine.MEAN),  # towards the SMs, in one of their cycles
}


def is_possible_share(share: float) -> bool:
    return -SHARE_TOLERANCE <= share <= 1 + SHARE_TOLERANCE


def term(name: str) -> Term | None:
    """Look up a name. A member of a family has the family's term."""
    head, dot, _ = name.partition(".")
    found = VOCABULARY.get(head)
    return found if found and (found.family or not dot) else None
