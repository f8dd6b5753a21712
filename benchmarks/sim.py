"""Measures the simulator, in CPU seconds, beside the rate that GPGPU-Sim prints for itself.

    python -m benchmarks.sim

Needs nvcc. Counting and timing are on throughout.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import whystall
from whystall.symbols.toolkit import find_program

SOURCE = Path(__file__).with_name("kernels") / "large_grids.cu"
# Thread instructions a second, with its cycle model. Version 4.2 prints 0.06 to 0.4 million.
GPGPU_SIM = 0.3e6
SIZES = {"transpose": 4096, "reduction": 2048, "naive_product": 512, "tiled_product": 512}
TILE, BLOCK = 16, 256


class Cost(NamedTuple):
    instructions: int
    seconds: float
    peak_bytes: int = 0


def show(what: str, cost: Cost, target: str) -> None:
    rate = cost.instructions / cost.seconds
    memory = f"{cost.peak_bytes / 1e6:5.0f} MB" if cost.peak_bytes else ""
    speed = f"{cost.seconds:6.2f} s {rate / 1e6:5.0f} M/s {rate / GPGPU_SIM:6.0f}x GPGPU-Sim"
    print(f"{what:40} {speed} {memory:8}  target: {target}", flush=True)


def in_process(ptx: Path, kernel: str, n: int) -> Cost:
    grid, block = (n * n // BLOCK, BLOCK) if kernel == "reduction" else ((n // TILE,) * 2, (TILE, TILE))
    a, b, c = np.random.default_rng(0).random((3, n, n), np.float32)
    started = time.process_time()
    profile = whystall.simulate(ptx, kernel=kernel, grid=grid, block=block, args=[a, b, c, n])
    seconds = time.process_time() - started
    if kernel == "reduction":
        np.testing.assert_allclose(c.ravel()[:grid], a.reshape(-1, BLOCK).sum(axis=1), rtol=1e-4)
    else:
        np.testing.assert_allclose(c, a.T if kernel == "transpose" else a @ b, rtol=1e-4)
    return Cost(whystall.analyze(profile).subjects[0].counts.thread_instructions, seconds)


def command(*arguments: object, **environment: str) -> Cost:
    """With the compilers and the program that it starts."""
    words = [sys.executable, "-m", "whystall", "sim", "-f", "json", *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        (subject,) = json.load(process.stdout)["subjects"]
        usage = os.wait4(process.pid, 0)[2]
    seconds = usage.ru_utime + usage.ru_stime
    return Cost(subject["counts"]["thread_instructions"], seconds, 1024 * usage.ru_maxrss)


def wrapped_sum(ptx: Path, threads: int, **environment: str) -> Cost:
    launch = ["--kernel", "wrapped_sum", "--grid", threads // BLOCK, "--block", BLOCK]
    return command(ptx, *launch, "--", *[f"f32[{1 << 20}]"] * 3, 1 << 10, **environment)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        ptx = Path(folder, "large_grids.ptx")
        subprocess.run([find_program("nvcc"), "-ptx", "-lineinfo", SOURCE, "-o", ptx], check=True)
        # Commands come first: a child's peak memory is never less than its parent's was.
        cache = {"NUMBA_CACHE_DIR": f"{folder}/numba"}
        show("a million threads, empty Numba cache", wrapped_sum(ptx, 1 << 20, **cache), "15 s")
        show("a million threads, warm", wrapped_sum(ptx, 1 << 20, **cache), "5 s")
        for times in (4, 64):
            show(f"{times} million threads, the same data", wrapped_sum(ptx, times << 20), "the same memory")
        for kernel in ("naive_product", "tiled_product"):
            cost = command(SOURCE, "--", kernel, 512, XDG_CACHE_HOME=f"{folder}/{kernel}")
            show(f"source to report, {kernel} 512", cost, "55 M/s")
        for kernel, n in SIZES.items():
            in_process(ptx, kernel, 2 * TILE)
            show(f"{kernel} {n} x {n}", in_process(ptx, kernel, n), "100 M/s")


if __name__ == "__main__":
    main()
