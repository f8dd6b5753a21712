"""Blocks of code in a process that Python started by itself, and that has imported its libraries already."""

import ctypes
import os
import signal
import threading

import pytest
import torch
import triton
import triton.language as tl

import whystall


@triton.jit
def increment(x, n: tl.constexpr):
    tl.store(x + tl.arange(0, n), tl.load(x + tl.arange(0, n)) + 1)


def launch_until_interrupted():
    threading.Timer(0.02, os.killpg, (0, signal.SIGINT)).start()
    for _ in range(10_000):
        increment[(1,)](x, 256)


with whystall.simulating(gpu="rtx3060") as first:
    x = torch.zeros(256, device="cuda")
    increment[(1,)](x, 256)
    increment[(1,)](x, 256)
increment[(1,)](x, 256)
with pytest.raises(RuntimeError, match="of `x`, a float32"), whystall.simulating() as second:
    increment[(1,)](x, 256), increment[(1,)](x[128:], 256)
with whystall.simulating() as empty:
    assert x[0].item() == 4

# A block has its own failed calls, and not those before it.
free = ctypes.CDLL("libcuda.so.1").cuMemFree_v2
assert free(ctypes.c_void_p(8))
with whystall.simulating() as careless:
    increment[(1,)](x, 256)
    assert all(free(ctypes.c_void_p(8)) for _ in range(2))
with whystall.simulating() as careful:
    increment[(1,)](x, 256)
(warning,) = careless.report.warnings
assert (warning.code, warning.message[:24]) == ("failed-call", "cuMemFree failed 2 times")
assert not careful.report.warnings

# A notebook interrupts its whole process group. That ends a loop of launches, and spares later ones.
assert os.getpgrp() == os.getpid()
for _ in range(5):
    with pytest.raises((KeyboardInterrupt, RuntimeError)):
        launch_until_interrupted()
    increment[(1,)](x, 256)

(kernel,) = first.report.subjects
assert (kernel.launches, kernel.counts.global_sectors) == (2, 2 * 2 * 256 // 8)
assert "3060" in kernel.device
assert [warning.code for warning in first.report.warnings] == ["not-simulated"]
assert second.report.subjects[0].launches == 1
assert second.report.warnings[0].code == "partial-run"
with pytest.raises(whystall.WhystallError, match="no kernel was launched"):
    print(empty.report)
with pytest.raises(whystall.WhystallError, match="already simulates"), whystall.simulating(gpu="h100"):
    pass
print(first.report)
