"""PyTorch loops that leave a GPU idle, each with and without its fix.

`python loops.py FOLDER` times each without a profiler, and writes times.json and a trace of each there.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.profiler import profile, schedule

ROUNDS, STEPS, TRACED_STEPS = 5, 10, 4


def layers(width, count):
    pairs = ((nn.Linear(width, width), nn.GELU()) for _ in range(count))
    return nn.Sequential(*(layer for pair in pairs for layer in pair)).cuda().requires_grad_(False)


def small_layers(is_fixed):
    model, batch = layers(256, 24), torch.randn(64, 256, device="cuda")
    if not is_fixed:
        return lambda: model(batch)
    model(batch)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(batch)
    return lambda kept=(model, batch): graph.replay()


def read_losses(is_fixed):
    model, batch = layers(2048, 2).half(), torch.randn(4096, 2048, device="cuda").half()

    def step():
        total = 0
        for _ in range(8):
            loss = model(batch).mean()
            total += loss if is_fixed else loss.item()

    return step


def masked_rows(is_fixed):
    values = torch.randn(1 << 23, device="cuda")

    def step():
        for _ in range(8):
            (torch.where(values > 0, values, 0) if is_fixed else values[values > 0]).sum()

    return step


def upload(is_fixed):
    model, batch = layers(4096, 4).half(), torch.randn(4096, 4096).half()
    batch = batch.pin_memory() if is_fixed else batch
    return lambda: model(batch.to("cuda", non_blocking=is_fixed))


def prefetch(is_fixed):
    model, batch = layers(4096, 4).half(), torch.randn(4096, 4096).half().pin_memory()
    buffers = [batch.cuda(), batch.cuda()]
    main = torch.cuda.current_stream()
    side = torch.cuda.Stream() if is_fixed else main

    def step():
        side.wait_stream(main)
        with torch.cuda.stream(side):
            buffers[1].copy_(batch, non_blocking=True)
        model(buffers[0])
        main.wait_stream(side)
        buffers.reverse()

    return step


def fp32_layers(is_fixed):
    model, batch = layers(2048, 6), torch.randn(4096, 2048, device="cuda")

    def step():
        torch.set_float32_matmul_precision("high" if is_fixed else "highest")
        model(batch)
        torch.set_float32_matmul_precision("highest")

    return step


def emptied_cache(is_fixed):
    model, batch = layers(4096, 6).half(), torch.randn(8192, 4096, device="cuda").half()

    def step():
        model(batch)
        if not is_fixed:
            torch.cuda.empty_cache()

    return step


def python_work(is_fixed):
    model, batch = layers(4096, 4).half(), torch.randn(4096, 4096, device="cuda").half()

    def step():
        # The fix halves the work, as the estimate assumes.
        scale = sum(n % 7 for n in range(50_000 if is_fixed else 100_000))
        model(batch * (1 / scale))

    return step


def step_seconds(step):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(STEPS):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / STEPS


def trace(step, path, *, with_stack=False):
    plan = schedule(wait=0, warmup=3, active=TRACED_STEPS, repeat=1)
    with profile(schedule=plan, with_stack=with_stack) as profiler:
        for _ in range(3 + TRACED_STEPS):
            step()
            profiler.step()
    profiler.export_chrome_trace(str(path))


def main(folder):
    loops = small_layers, read_losses, masked_rows, upload, prefetch, fp32_layers, emptied_cache, python_work
    steps = {
        f"{loop.__name__}{'-fixed' * is_fixed}": loop(is_fixed)
        for loop in loops
        for is_fixed in (False, True)
    }
    # A process stays slower once it has been profiled, so all the timing comes first.
    times = {name: [step_seconds(step) for _ in range(1 + ROUNDS)][1:] for name, step in steps.items()}
    medians = {name: statistics.median(rounds) for name, rounds in times.items()}
    (folder / "times.json").write_text(json.dumps(medians, indent=1))
    for name, step in steps.items():
        trace(step, folder / f"{name}.json")
    trace(steps["read_losses"], folder / "read_losses-stacks.json", with_stack=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
