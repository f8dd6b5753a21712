"""Triton kernels, each with poor settings and with good ones."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def gated(x, y, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(x + at).to(tl.float32)
    tl.store(out + at, gate * tl.sigmoid(gate) * tl.load(y + at))


@triton.jit
def softmax(x, out, row_stride, column_stride, COLUMNS: tl.constexpr):
    at = tl.program_id(0) * row_stride + tl.arange(0, COLUMNS) * column_stride
    row = tl.load(x + at).to(tl.float32)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + at, powers / tl.sum(powers))


@triton.jit
def normalize(x, gain, out, COLUMNS: tl.constexpr):
    columns = tl.arange(0, COLUMNS)
    row = tl.load(x + tl.program_id(0) * COLUMNS + columns).to(tl.float32)
    row *= tl.rsqrt(tl.sum(row * row) / COLUMNS + 1e-6)
    tl.store(out + tl.program_id(0) * COLUMNS + columns, row * tl.load(gain + columns))


@triton.jit
def product(a, b, c, size, depth, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, depth, STEP):
        inner = first + tl.arange(0, STEP)
        left = tl.load(a + rows[:, None] * depth + inner[None, :])
        total = tl.dot(left, tl.load(b + inner[:, None] * size + columns[None, :]), total)
    tl.store(c + rows[:, None] * size + columns[None, :], total.to(tl.float16))


@triton.jit
def copied_product(a, b, c, depth):
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 128
    total = tl.zeros((128, 128), tl.float32)
    for first in range(0, depth, 64):
        total = tl.dot(a.load([row, first]), b.load([first, column]), total)
    c.store([row, column], total.to(tl.float16))


@triton.jit
def attend(q, k, v, out, length, QUERIES: tl.constexpr, KEYS: tl.constexpr):
    head = tl.program_id(1) * length * 64 + tl.arange(0, 64)[None, :]
    own = head + (tl.program_id(0) * QUERIES + tl.arange(0, QUERIES))[:, None] * 64
    queries = tl.load(q + own)
    peak, weight = tl.full((QUERIES,), -1e30, tl.float32), tl.zeros((QUERIES,), tl.float32)
    total = tl.zeros((QUERIES, 64), tl.float32)
    for first in range(0, length, KEYS):
        at = head + (first + tl.arange(0, KEYS))[:, None] * 64
        scores = tl.dot(queries, tl.trans(tl.load(k + at))) * 0.18
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        powers, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        total = tl.dot(powers.to(tl.float16), tl.load(v + at), total * decay[:, None])
        peak, weight = new_peak, weight * decay + tl.sum(powers, 1)
    tl.store(out + own, total / weight[:, None])


torch.manual_seed(0)
x, y, z, out = (torch.randn(1 << 24).half().cuda() for _ in range(4))
for block in (128, 1024):
    gated[(len(x) // block,)](x, y, out, block)
for strides in ((1, 4096), (1024, 1)):
    softmax[(4096,)](x, out, *strides, 1024)
for warps in (1, 8):
    normalize[(2048,)](x, y, out, 8192, num_warps=warps)
for rows, columns, step, stages in ((32, 32, 32, 3), (64, 64, 32, 3), (128, 128, 64, 1), (128, 128, 64, 3)):
    product[2048 // rows, 2048 // columns](x, y, out, 2048, 1024, rows, columns, step, num_stages=stages)
for stages in (1, 3):
    copied_product[16, 16](
        TensorDescriptor(x, [2048, 1024], [1024, 1], [128, 64]),
        TensorDescriptor(y, [1024, 2048], [2048, 1], [64, 128]),
        TensorDescriptor(out, [2048, 2048], [2048, 1], [128, 128]),
        1024,
        num_stages=stages,
    )
for queries, keys in ((16, 32), (128, 64)):
    attend[1024 // queries, 32](x, y, z, out, 1024, queries, keys)
torch.cuda.synchronize()
