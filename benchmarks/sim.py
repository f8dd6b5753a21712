"""The simulator, with counting and timing on, beside the rate that GPGPU-Sim prints for itself."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import whystall
from benchmarks.markdown import print_table
from benchmarks.options import Options, need_programs
from benchmarks.timing import WHYSTALL, run_once
from whystall.symbols.toolkit import find_program

SOURCE = Path(__file__).with_name("kernels") / "large_grids.cu"
# Thread instructions a second, with its cycle model. Version 4.2 prints 0.06 to 0.4 million.
GPGPU_SIM = 0.3e6
SIZES = {"transpose": 4096, "reduction": 2048, "naive_product": 512, "tiled_product": 512}
TILE, BLOCK = 16, 256
TINY = 2 * TILE


def run(options: Options, folder: Path) -> None:
    need_programs("nvcc", "g++")
    ptx = folder / "large_grids.ptx"
    run_once([find_program("nvcc"), "-ptx", "-lineinfo", SOURCE, "-o", ptx])
    print_table("Case | CPU seconds: | Rate: | Times GPGPU-Sim: | Resident:", cases(ptx, options, folder))


def cases(ptx: Path, options: Options, folder: Path) -> Iterator[list[str]]:
    sizes = dict.fromkeys(SIZES, TINY) if options.quick else SIZES
    for kernel, n in sizes.items():
        in_process(ptx, kernel, TINY)  # Loads the compiled parts of the simulator.
        yield [f"`{kernel}`, {n} by {n}", *in_process(ptx, kernel, n)]
    for kernel in ("naive_product", "tiled_product"):
        cells = command(SOURCE, "--", kernel, sizes[kernel], XDG_CACHE_HOME=f"{folder}/{kernel}")
        yield [f"From source to report, `{kernel}`", *cells]
    threads, cache = BLOCK if options.quick else 1 << 20, {"NUMBA_CACHE_DIR": f"{folder}/numba"}
    yield [f"{threads:,} threads, on the first run", *wrapped_sum(ptx, threads, **cache)]
    for times in (1, 4, 64):
        yield [f"{times * threads:,} threads", *wrapped_sum(ptx, times * threads, **cache)]


def in_process(ptx: Path, kernel: str, n: int) -> list[str]:
    """The simulation alone, whose results are checked."""
    grid, block = (n * n // BLOCK, BLOCK) if kernel == "reduction" else ((n // TILE,) * 2, (TILE, TILE))
    a, b, c = np.random.default_rng(0).random((3, n, n), np.float32)
    started = time.process_time()
    profile = whystall.simulate(ptx, kernel=kernel, grid=grid, block=block, args=[a, b, c, n])
    seconds = time.process_time() - started
    if kernel == "reduction":
        np.testing.assert_allclose(c.ravel()[:grid], a.reshape(-1, BLOCK).sum(axis=1), rtol=1e-4)
    else:
        np.testing.assert_allclose(c, a.T if kernel == "transpose" else a @ b, rtol=1e-4)
    return [*speed_cells(whystall.analyze(profile).subjects[0].counts.thread_instructions, seconds), ""]


def wrapped_sum(ptx: Path, threads: int, **environment: str) -> list[str]:
    launch = ["--kernel", "wrapped_sum", "--grid", threads // BLOCK, "--block", BLOCK]
    return command(ptx, *launch, "--", *[f"f32[{1 << 20}]"] * 3, 1 << 10, **environment)


def command(*arguments: object, **environment: str) -> list[str]:
    cost, output = run_once([*WHYSTALL, "sim", "-f", "json", *arguments], **environment)
    (subject,) = json.loads(output)["subjects"]
    return [*speed_cells(subject["counts"]["thread_instructions"], cost.seconds), f"{cost.megabytes:,.0f} MB"]


def speed_cells(instructions: int, seconds: float) -> list[str]:
    rate = instructions / seconds
    return [f"{seconds:.1f}", f"{rate / 1e6:,.0f}", f"{rate / GPGPU_SIM:,.0f}"]
