"""Machine instructions as the timing model sees them: their pipe, queue, throughput and latency."""

import math
import re
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from whystall.hardware.gpu import Gpu
from whystall.hardware.opcodes import unit_of
from whystall.hardware.timing import timing

STORES, SHARED_STORES, COPIES = "%stores", "%shared_stores", "%copies"
"""Pseudo-registers that a warp's stores and asynchronous copies write, so that it can wait for them."""
BULK_STORES, PRODUCTS = "%bulk_stores", "%products"
FACTOR_BITS = {"tf32": 32, "f16": 16, "e4m3": 8, "s8": 8, "e2m1": 4, "s4": 4, "b1": 1}
_ASYNCHRONOUS = (
    *("UBLKCP", "UBLKPF", "UBLKRED", "UTMALDG", "UTMAPF", "UTMAREDG", "UTMASTG"),
    *("ARRIVES", "SYNCS", "UCGABAR_ARV", "UCGABAR_WAIT", "UTCBAR"),
)


class Kind(IntEnum):
    """The order matters: the kinds from LOAD on access memory, and those from STORE on write to it."""

    FORWARD = 0
    """A pseudo-instruction that is never issued. Its results are ready as soon as its sources are."""
    COMPUTE = 1
    BARRIER = 2
    AWAIT = 3
    """It waits for a phase of an mbarrier, or of its cluster's barrier."""
    BULK_COPY = 4
    PRODUCT = 5
    """It goes to tensor_unit.py."""
    LOAD = 6
    UNCACHED_LOAD = 7
    STORE = 8
    ATOMIC = 9


class Pipe(IntEnum):
    NONE = 0
    ALU = 1
    FMA = 2
    FMA_HEAVY = 3
    FP16 = 4
    FP64 = 5
    TENSOR = 6
    SPECIAL = 7
    TENSOR_MEMORY = 8
    SMALL_FP64 = 9
    LOAD_STORE = 10
    TEXTURE = 11

    def copies(self, gpu: Gpu) -> int:
        """Return how many of this pipe an SM has. Each scheduler has its own, except from SMALL_FP64 on."""
        return 1 if self >= Pipe.SMALL_FP64 else gpu.schedulers


GLOBAL_QUEUE = len(Pipe)
"""The queue through which global accesses reach the load/store pipe. The others have their pipes' numbers."""
PRODUCT_QUEUE = GLOBAL_QUEUE + 1
"""The queue of the products that a warp does not wait for."""


class MachineInstruction(NamedTuple):
    """One machine instruction."""

    opcode: str
    """The SASS opcode, or "" for a pseudo-instruction of the kind FORWARD."""
    operation: int
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    repeats: float = 1
    """A factor on its time in the pipe. For a shared load, it is the minimum number of wavefronts."""
    has_accesses: bool = False
    """Whether this is the one of its operation's instructions that makes the accesses to memory.

    A pseudo-instruction with this mark sends its operation's signals, once its sources are ready.
    """


class Behaviour(NamedTuple):
    kind: Kind
    pipe: Pipe
    lanes: float
    """The throughput of a whole SM, in results per cycle."""
    latency: int
    wait_reason: str = "wait"
    """The stall reason of a warp that waits for the instruction's result."""
    throttle_reason: str = "math_pipe_throttle"
    """The stall reason of a warp that waits for room in the instruction's queue."""
    gap: int = 1
    """The minimum number of cycles until the warp's next instruction."""
    queue: int | None = None


@cache
def is_foldable(opcode: str) -> bool:
    """Tell whether ptxas may do without an instruction, by merging it or by keeping a value in a register."""
    base = opcode.partition(".")[0]
    # The conversions of halves are inline assembly, so only ptxas sees which of them repeat.
    return base in ("", "LDS", "STS", "LDL", "STL", "S2R", "HADD2", "F2FP") or unit_of(opcode) in (
        "integer",
        "move",
    )


def behaviour(opcode: str, gpu: Gpu) -> Behaviour:
    unit = unit_of(opcode)
    base = opcode.partition(".")[0]
    constants = timing()
    lanes, latencies = gpu.lanes, gpu.latencies
    if not opcode:
        return Behaviour(Kind.FORWARD, Pipe.NONE, math.inf, 0)
    if base in _ASYNCHRONOUS:
        return _of_asynchrony(opcode, gpu)
    if unit == "tensor" or base in ("UTCCP", "LDTM", "STTM"):
        return _of_tensor_cores(opcode, gpu)
    if unit.endswith(("_memory", "atomic", "texture", "shuffle")) and base not in ("VOTE", "LDC"):
        return _of_memory(opcode, unit, gpu)
    if unit == "fp64" or opcode.startswith("F2F.F64"):
        if lanes.fp64 >= lanes.special:
            rate = lanes.fp64 if unit == "fp64" else lanes.fp64 / 2
            rate = gpu.tensor_rate("f64", "f64") if opcode == "DFMA.MMA" else rate
            return Behaviour(Kind.COMPUTE, Pipe.FP64, rate, latencies.fp64, gap=2)
        return Behaviour(
            Kind.COMPUTE, Pipe.SMALL_FP64, lanes.fp64, latencies.fp64, "short_scoreboard", "tex_throttle", 2
        )
    if (unit in ("special", "conversion") and not base.endswith("P")) or base in ("POPC", "FLO", "BREV"):
        rate = lanes.special if unit == "special" else lanes.conversion
        return Behaviour(
            Kind.COMPUTE, Pipe.SPECIAL, rate, latencies.special, "short_scoreboard", "mio_throttle", 2
        )
    if base in ("S2R", "S2UR", "LDC"):
        return Behaviour(
            Kind.COMPUTE, Pipe.NONE, math.inf, constants.index_register, "short_scoreboard", gap=2
        )
    if unit in ("control", "barrier", "fence"):
        gap = {"BAR": constants.barrier, "MEMBAR": latencies.l2}.get(base, 2)
        gap = constants.taken_branch if base in ("BRA", "BRX", "CALL", "RET", "JMP") else gap
        return Behaviour(Kind.BARRIER if base == "BAR" else Kind.COMPUTE, Pipe.NONE, math.inf, 1, gap=gap)
    return _of_arithmetic(opcode, unit, gpu)


def _of_asynchrony(opcode: str, gpu: Gpu) -> Behaviour:
    """A wait for a phase takes its stall reason from the instruction that completes the phase."""
    unpiped = Pipe.NONE, math.inf
    if opcode.startswith(("UTMA", "UBLK")):
        return Behaviour(Kind.BULK_COPY, *unpiped, 1, "long_scoreboard", gap=timing().copy_issue)
    if opcode.startswith(("SYNCS.PHASECHK", "UCGABAR_WAIT")):
        return Behaviour(Kind.AWAIT, *unpiped, gpu.latencies.shared, "short_scoreboard", gap=2)
    return Behaviour(Kind.COMPUTE, *unpiped, gpu.latencies.shared, "barrier", gap=2)


def _of_memory(opcode: str, unit: str, gpu: Gpu) -> Behaviour:
    if unit.endswith("atomic"):
        kind = Kind.ATOMIC
    elif opcode.startswith(("ST", "SUST")):
        kind = Kind.STORE
    else:
        kind = Kind.UNCACHED_LOAD if re.search("STRONG|BYPASS", opcode) else Kind.LOAD
    if unit == "texture":
        constants = timing()
        rate, latency = constants.texture_lanes, gpu.latencies.l1 + constants.texture_latency
        return Behaviour(kind, Pipe.TEXTURE, rate, latency, "long_scoreboard", "tex_throttle", 2)
    made = kind, Pipe.LOAD_STORE, gpu.lanes.load_store
    if unit.startswith("sh"):
        return Behaviour(*made, gpu.latencies.shared, "short_scoreboard", "mio_throttle", 2)
    return Behaviour(
        *made, gpu.latencies.l1, "long_scoreboard", "lg_throttle", timing().memory_issue, GLOBAL_QUEUE
    )


def _of_arithmetic(opcode: str, unit: str, gpu: Gpu) -> Behaviour:
    lanes, latency = gpu.lanes, gpu.latencies.arithmetic
    if opcode.startswith(("FFMA", "FADD", "FMUL")):
        # FFMA2 and its like work on a pair.
        pipe, rate = Pipe.FMA, lanes.fp32 / (2 if opcode.partition(".")[0][4:] == "2" else 1)
    elif opcode.startswith(("IMAD", "IMUL", "IDP")):
        # Where the FP32 pipe has two halves, only the heavy one multiplies integers.
        pipe = Pipe.FMA_HEAVY if lanes.fp32 > lanes.integer_multiply else Pipe.FMA
        rate = lanes.integer_multiply
    elif unit == "fp16":
        pipe, rate, latency = Pipe.FP16, lanes.fp16, latency + 2
    else:
        pipe, rate = (Pipe.NONE, math.inf) if unit == "uniform" else (Pipe.ALU, lanes.integer)
    if "SETP" in opcode:
        latency += 8
    return Behaviour(Kind.COMPUTE, pipe, rate, latency, gap=2 if rate < 32 * gpu.schedulers else 1)


def _of_tensor_cores(opcode: str, gpu: Gpu) -> Behaviour:
    constants, each_cycle = timing(), 32 * gpu.schedulers
    if opcode.startswith(("LDTM", "STTM")):
        rate, latency = each_cycle / constants.tensor_memory_word, constants.tensor_memory_latency
        return Behaviour(
            Kind.COMPUTE, Pipe.TENSOR_MEMORY, rate, latency, "long_scoreboard", "mio_throttle", 2
        )
    types, queued = _tensor_types(opcode), ("gmma", "gmma", 2, PRODUCT_QUEUE)
    if opcode.startswith("UTC"):
        # Its time is for one column of 128 rows, with 32 bytes of k.
        depth = 256 // FACTOR_BITS[types[0]]
        rate = each_cycle * gpu.tensor_rate(*types) / (128 * depth)
        return Behaviour(Kind.PRODUCT, Pipe.NONE, rate, constants.commit_latency, *queued)
    if shape := re.search(r"GMMA\.(?:SP\.)?64x([0-9]{1,3})x([0-9]{1,3})", opcode):
        columns, depth = int(shape[1]), int(shape[2]) // (2 if ".SP." in opcode else 1)
        # The four warps read B together, and A unless they hold it. A wavefront is 32 bytes of four rows.
        reading = (columns + (0 if ".RS" in opcode else 64)) / 4 * wavefront_cycles(gpu)
        cycles = max(64 * columns * depth / gpu.tensor_rate(*types), reading, 1)
        return Behaviour(
            Kind.COMPUTE,
            Pipe.TENSOR,
            each_cycle / cycles,
            round(cycles) + constants.warpgroup_latency,
            *queued,
        )
    shape = re.search(r"\.(16|8)(8)([0-9]{1,3})\b", opcode)
    products = int(shape[1]) * int(shape[2]) * int(shape[3]) if shape and "STEP" not in opcode else 256
    rate = 32 * gpu.warp_tensor_rate(*types) / max(products, 1)
    return Behaviour(Kind.COMPUTE, Pipe.TENSOR, rate, gpu.latencies.tensor, gap=2)


def _tensor_types(opcode: str) -> tuple[str, str]:
    """Return the types of a product's factors and of its sums, as `Gpu.tensor_rate` knows them."""
    letter = opcode.removeprefix("UTC")[0]
    if letter == "I":
        return "s4" if re.search(r"\.[SU]4\b", opcode) else "s8", "s32"
    by_letter = {"D": "f64", "Q": "e4m3", "O": "e2m1", "B": "b1"}
    factors = by_letter.get(letter, "tf32" if ".TF32" in opcode else "f16")
    if ".SF" in opcode or letter == "B":
        return factors, "s32" if letter == "B" else "scaled"
    return factors, "f16" if re.search(r"[0-9]\.F16\b", opcode) and ".F32" not in opcode else "f32"


def wavefront_cycles(gpu: Gpu) -> float:
    return 128 / gpu.l1_bytes_per_cycle


def pipe_cycles(instruction: MachineInstruction, how: Behaviour, gpu: Gpu) -> float:
    """Return the cycles for which an instruction occupies its pipe."""
    usual = 32 / how.lanes * how.pipe.copies(gpu)
    if how.pipe is Pipe.LOAD_STORE:
        return max(usual, instruction.repeats * wavefront_cycles(gpu))
    return usual * instruction.repeats
