"""Describes a GPU to the simulator, and loads that description from a built-in file or the user's own.

docs/reference/gpus.md explains each key of such a file.
"""

import configparser
import re
import tomllib
from collections.abc import Mapping
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from whystall.errors import ChoiceError, InputError
from whystall.hardware import Table, files_in, normalize_name
from whystall.inputs import open_input

DEFAULT_GPU = "a100"

# These limits are those of NVIDIA's cuda_occupancy.h, for Volta and later.
_WARP_THREADS = 32
MAX_BLOCK_THREADS = 1024
_MAX_THREAD_REGISTERS = 256
_REGISTER_ALLOCATION_UNIT = 256
_CARVEOUT_KIB = (8, 16, 32, 64, 100, 132, 164, 196, 228)
_TURING_CARVEOUT_KIB = (32, 64)

# Python's TOML parser takes time and memory by the square of a dotted key's length.
_MAX_FILE_BYTES, _MAX_LINE_LENGTH = 1 << 16, 1000

# The bounds are far from any real GPU. They catch a wrong unit, and keep the simulator's arrays small.
_Rate = Annotated[float, Meta(ge=0.25, le=65536)]
_Factor = Annotated[float, Meta(ge=1 / 64, le=64)]
_Cycles = Annotated[int, Meta(ge=1, le=20_000)]
_SmBytes = Annotated[int, Meta(ge=1024, le=2**24)]


class Lanes(Table):
    """Each figure is the thread instructions of that kind which one SM executes in a cycle."""

    fp32: _Rate
    integer: _Rate
    """This covers additions, logic, shifts, comparisons and selections."""
    integer_multiply: _Rate
    fp16: _Rate
    """An instruction on a pair of halves counts once."""
    fp64: _Rate
    special: _Rate
    conversion: _Rate
    load_store: _Rate
    tensor: _Rate
    """This counts dense FP16 multiply-adds with FP32 sums, not instructions."""
    fp16_sums_speedup: Annotated[float, Meta(ge=1, le=16)] = 1
    """GeForce GPUs run products with FP32 sums at half the rate of those with FP16 or integer sums."""


class TensorSpeeds(Table):
    """Each figure is the rate of products of that type, over `Lanes.tensor`."""

    tf32: _Factor = 0.5
    fp8: _Factor = 2
    """FP6 runs at this rate too, and so does FP4 where each element takes a byte."""
    fp4: _Factor = 4
    int8: _Factor = 2
    int4: _Factor = 4
    fp64: _Factor = 2
    """This one is over `Lanes.fp64`, and holds only where that is fast."""
    mma: _Factor = 1
    """mma and wmma reach this part of each rate. On some GPUs only wgmma or tcgen05 reaches the peak."""
    mma_has_fp8: bool = True
    """Without it, the factors of an mma are converted to FP16."""


class Latencies(Table):
    """Each figure is the SM's cycles from issue to use, with nothing else running."""

    arithmetic: _Cycles
    fp64: _Cycles
    special: _Cycles
    tensor: _Cycles
    shared: _Cycles
    l1: _Cycles
    l2: _Cycles
    dram: _Cycles


class Gpu(Table):
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    compute_capability: Annotated[float, Meta(ge=3, le=99)]
    sm_count: Annotated[int, Meta(ge=1, le=4096)]
    clock_mhz: Annotated[float, Meta(ge=50, le=20_000)]
    schedulers: Annotated[int, Meta(ge=1, le=16)]
    threads_per_sm: Annotated[int, Meta(ge=_WARP_THREADS, le=16384, multiple_of=_WARP_THREADS)]
    blocks_per_sm: Annotated[int, Meta(ge=1, le=256)]
    registers_per_sm: Annotated[int, Meta(ge=1024, le=2**22)]
    shared_bytes_per_sm: _SmBytes
    shared_bytes_per_block: _SmBytes
    """A kernel can opt in to this much."""
    shared_bytes_reserved: Annotated[int, Meta(ge=0, le=2**16)]
    """The driver adds this much to each block."""
    l1_bytes: _SmBytes
    """This is the size in one SM, and includes its shared memory."""
    l1_bytes_per_cycle: Annotated[int, Meta(ge=4, le=4096)]
    l2_bytes: Annotated[int, Meta(ge=2**16, le=2**32)]
    l2_bytes_per_cycle: Annotated[float, Meta(ge=8, le=2**20)]
    """This is the whole GPU's peak, in a cycle of the SMs' clock."""
    memory_bytes: Annotated[int, Meta(ge=2**20, le=2**44)]
    dram_gb_per_second: Annotated[float, Meta(ge=1, le=200_000)]
    lanes: Lanes
    latencies: Latencies
    tensor_speeds: TensorSpeeds = msgspec.field(default_factory=TensorSpeeds)
    l2_copies: Annotated[float, Meta(ge=1, le=16)] = 1
    """A line has this many copies on average, where each half of L2 keeps what its own SMs use."""
    fills_partial_writes: bool = False
    """Whether L2 reads a sector from DRAM as soon as only a part of it is written."""
    launch_microseconds: Annotated[float, Meta(ge=0, le=1000)] = 2
    """Nsight Compute measures this time for a kernel that does nothing."""
    link_gb_per_second: Annotated[float, Meta(ge=0.1, le=200_000)] = 25
    """A large copy between pinned memory and the GPU reaches this. The default is 80% of PCIe 4's peak."""
    pageable_gb_per_second: Annotated[float, Meta(ge=0.1, le=200_000)] = 10
    """One core of the host moves pageable memory to or from the driver's own buffer at this rate."""
    copy_microseconds: Annotated[float, Meta(ge=0, le=1000)] = 2
    """A copy or a fill of one byte takes this time."""

    def __post_init__(self) -> None:
        if self.shared_bytes_per_block + self.shared_bytes_reserved > self.shared_bytes_per_sm:
            raise ValueError("shared_bytes_per_block and shared_bytes_reserved exceed shared_bytes_per_sm")
        if self.shared_bytes_per_sm > self.l1_bytes:
            raise ValueError("shared_bytes_per_sm exceeds l1_bytes, of which it is a part")
        if not self.latencies.l1 <= self.latencies.l2 <= self.latencies.dram:
            raise ValueError("the latencies count from issue, so l1, l2 and dram must be in rising order")

    @property
    def l2_packets_per_cycle(self) -> float:
        """Each slice of L2 takes in one packet in the time that it gives out 32 or 64 bytes."""
        has_wide_slices = self.compute_capability == 8 or self.compute_capability >= 8.9
        return self.l2_bytes_per_cycle / (64 if has_wide_slices else 32)

    def tensor_rate(self, factors: str, sums: str) -> float:
        """Return an SM's dense multiply-adds in a cycle. The types have PTX's names.

        Sums of products with block scales are called "scaled". A GeForce has its full rate for those.
        """
        speeds = self.tensor_speeds
        if factors == "f64":
            # Only GPUs with fast FP64 have it in their tensor cores. The others use their few FP64 lanes.
            has_fast_fp64 = self.lanes.fp64 >= self.lanes.special
            return self.lanes.fp64 * (speeds.fp64 if has_fast_fp64 else 1)
        speedup = 1 if sums == "f32" else self.lanes.fp16_sums_speedup
        by_type = {
            "f16": 1,
            "tf32": speeds.tf32,
            "e4m3": speeds.fp8,
            "e2m1": speeds.fp4,
            "s8": speeds.int8,
            "s4": speeds.int4,
            "b1": 8 * speeds.int8,
        }
        return self.lanes.tensor * by_type[factors] * speedup

    def warp_tensor_rate(self, factors: str, sums: str) -> float:
        """Return the rate that mma and wmma can reach."""
        speeds = self.tensor_speeds
        is_converted = factors == "e4m3" and not speeds.mma_has_fp8
        return self.tensor_rate("f16" if is_converted else factors, sums) * (
            1 if factors == "f64" else speeds.mma
        )

    def resident_blocks(
        self, threads: int, registers: int, shared_bytes: int, barriers: int = 0, carveout: int | None = None
    ) -> dict[str, int]:
        """Return how many such blocks each resource lets an SM hold, which is 0 where one does not fit.

        `shared_bytes` is the kernel's own, static and dynamic. `carveout` is the percentage of the SM's
        shared memory that the program prefers. If a kernel takes no registers or no shared memory, that
        resource allows as many blocks as there are slots.
        """
        warps = _round_up(max(threads, 1), _WARP_THREADS) // _WARP_THREADS
        limits = {
            "registers": self._blocks_by_registers(warps, registers),
            "shared_memory": self._blocks_by_shared_memory(shared_bytes, carveout),
            "warps": self.threads_per_sm // _WARP_THREADS // warps if threads <= MAX_BLOCK_THREADS else 0,
            "slots": self.blocks_per_sm,
        }
        # NVIDIA's calculator applies this limit only from Hopper on.
        if barriers and self.compute_capability >= 9:
            barriers_per_slot = 2 if self.compute_capability in (9, 10) else 1
            limits["barriers"] = self.blocks_per_sm * barriers_per_slot // barriers
        return limits

    def _blocks_by_registers(self, warps: int, registers: int) -> int:
        if registers > _MAX_THREAD_REGISTERS:
            return 0
        if not registers:
            return self.blocks_per_sm
        # Each scheduler has its own part of the register file, and a warp cannot straddle two.
        warp_registers = _round_up(registers * _WARP_THREADS, _REGISTER_ALLOCATION_UNIT)
        warps_per_scheduler = self.registers_per_sm // self.schedulers // warp_registers
        return warps_per_scheduler * self.schedulers // warps

    def _blocks_by_shared_memory(self, shared_bytes: int, carveout: int | None) -> int:
        if shared_bytes > self.shared_bytes_per_block:
            return 0
        allocation_unit = 256 if self.compute_capability < 8 else 128
        block_bytes = _round_up(shared_bytes + self.shared_bytes_reserved, allocation_unit)
        if not block_bytes:
            return self.blocks_per_sm
        # The driver takes the smallest carve-out that meets the preference and holds one block.
        preferred = self.shared_bytes_per_sm * (100 if carveout is None else carveout) // 100
        return self._carveout_bytes(max(preferred, block_bytes)) // block_bytes

    def l1_cache_bytes(self, blocks: int, shared_bytes: int, carveout: int | None) -> int:
        """Return what the carve-out for so many blocks leaves of L1. Turing sets some aside even for none."""
        preferred = self.shared_bytes_per_sm * (carveout or 0) // 100
        needed = max(blocks * (shared_bytes + self.shared_bytes_reserved), preferred)
        return self.l1_bytes - (
            self._carveout_bytes(needed) if needed or self.compute_capability == 7.5 else 0
        )

    def _carveout_bytes(self, needed: int) -> int:
        choices = _TURING_CARVEOUT_KIB if self.compute_capability == 7.5 else _CARVEOUT_KIB
        return min([self.shared_bytes_per_sm, *(kib * 1024 for kib in choices if kib * 1024 >= needed)])


def _round_up(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit


def load_gpu(name_or_toml_path: str) -> Gpu:
    """Each call returns a new object, which the caller may change."""
    if name_or_toml_path.lower().endswith(".toml"):
        return _read_file(Path(name_or_toml_path))
    problem = f"no GPU is called {name_or_toml_path!r}, and it is not a .toml file"
    return _built_in(name_or_toml_path, problem)


def gpu_names() -> list[str]:
    """List the built-in GPUs, oldest architecture first."""
    return sorted(compute_capabilities(), key=lambda name: (compute_capabilities()[name], name))


@cache
def compute_capabilities() -> Mapping[str, float]:
    """Give the compute capability of each built-in GPU, by its name."""
    return {name: load_gpu(name).compute_capability for name in files_in("gpus")}


def with_changes(base: Gpu, changes: dict[str, Any], file_name: str) -> Gpu:
    """Copy a GPU with other values for some keys. If the result is absurd, the error blames that file."""
    fields = msgspec.to_builtins(base)
    for key, value in changes.items():
        is_table = isinstance(value, dict) and isinstance(fields.get(key), dict)
        fields[key] = fields[key] | value if is_table else value
    return _validate(fields, file_name)


def _built_in(name: str, problem_if_unknown: str) -> Gpu:
    for built_in_name, file in files_in("gpus").items():
        if _model_name(built_in_name) == _model_name(name):
            return _from_fields(tomllib.loads(file.read_text("utf-8")), built_in_name)
    raise ChoiceError(problem_if_unknown, gpu_names())


def _model_name(name: str) -> str:
    return re.sub("nvidia|geforce|tesla", "", normalize_name(name))


def _read_file(file: Path) -> Gpu:
    opened = open_input(file)
    if opened.is_folder:
        raise opened.error("it is a folder, not a GPU's file")
    if len(opened.data) > _MAX_FILE_BYTES or max(map(len, opened.text().split("\n"))) > _MAX_LINE_LENGTH:
        limit = f"{_MAX_FILE_BYTES >> 10} KiB, and {_MAX_LINE_LENGTH:,} characters in a line"
        raise opened.error(f"it is past the limit for a GPU's file: {limit}")
    try:
        fields = tomllib.loads(opened.text())
    except (ValueError, RecursionError) as error:
        raise opened.error(f"it is not TOML: {error}") from None
    return _from_fields({"name": file.stem} | fields, str(file))


def _from_fields(fields: dict[str, Any], file_name: str) -> Gpu:
    if "extends" not in fields:
        return _validate(fields, file_name)
    base_name = str(fields.pop("extends"))
    base = _built_in(base_name, f"{file_name}: it extends {base_name!r}, which is not built in")
    return with_changes(base, fields, file_name)


def _validate(fields: dict[str, Any], file_name: str) -> Gpu:
    try:
        return msgspec.convert(fields, Gpu)
    except msgspec.ValidationError as error:
        raise InputError(file_name, _in_toml_terms(str(error))) from None


def _in_toml_terms(msgspec_message: str) -> str:
    problem, _, path = msgspec_message.replace("`", "").partition(" - at $.")
    key = ".".join(filter(None, [path, problem.rpartition(" ")[2]]))
    if "unknown field" in problem:
        tables: dict[str, type[Table]] = {
            "lanes": Lanes,
            "latencies": Latencies,
            "tensor_speeds": TensorSpeeds,
        }
        return f"unknown key {key}. The keys are {', '.join(tables.get(path, Gpu).__struct_fields__)}"
    if "missing required" in problem:
        return f'{key} is missing. Give it, or start from a built-in GPU with extends = "{DEFAULT_GPU}"'
    return f"{path}: {problem[0].lower()}{problem[1:].replace('object', 'table')}" if path else problem


# `whystall drgpu` takes a GPU as DrGPU does: by one of its names, or as an .ini file of load latencies.

_LATENCY_FACTS = ("l1_latency", "l2_latency", "dram_latency")
_DRGPU_LATENCY_KEYS = ("L1_LATENCY_FIX", "l2_latency", "fb_latency")
_DRGPU_TURING_NAMES = ("gtx1650", "rtx2080ti", "memory_config")


def load_latencies(name_or_ini_path: str) -> dict[str, float]:
    """Return the cycles of a load from L1, L2 and DRAM, under the vocabulary's names."""
    file, name = Path(name_or_ini_path), name_or_ini_path.removesuffix(".ini")
    # DrGPU lets the name of a built-in GPU end in .ini too.
    if file.suffix.lower() == ".ini" and (file.exists() or file.name != name_or_ini_path):
        # There each level's cycles come on top of those before it.
        return dict(zip(_LATENCY_FACTS, accumulate(_read_drgpu_file(file)), strict=True))
    latencies = load_gpu("t4" if name.lower() in _DRGPU_TURING_NAMES else name).latencies
    return dict(zip(_LATENCY_FACTS, (latencies.l1, latencies.l2, latencies.dram), strict=True))


def _read_drgpu_file(file: Path) -> list[float]:
    opened = open_input(file)
    parser = configparser.ConfigParser(inline_comment_prefixes=("#", ";"), interpolation=None)
    try:
        parser.read_string(opened.text(), file.name)
        texts = [parser.get("Default", key) for key in _DRGPU_LATENCY_KEYS]
    except configparser.Error as error:
        needs = f"it needs {', '.join(_DRGPU_LATENCY_KEYS)} under [Default]"
        raise opened.error(f"{needs}. {error.message.splitlines()[0]}") from None
    for key, text in zip(_DRGPU_LATENCY_KEYS, texts, strict=True):
        if not (text.isdecimal() and len(text) < 6 and int(text)):
            raise opened.error(f"{key} is '{text}', which is not a whole number of cycles")
    return list(map(float, texts))
