"""Runs single PTX instructions, and compares them with the same operations compiled as C++ for the host."""

import ctypes
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tests.sim.kernels import untimed_device
from whystall.sim.kernel_call import Call, call_kernel
from whystall.sim.ptx.instructions.form import Form
from whystall.sim.ptx.instructions.table import computation_of
from whystall.sim.ptx.literals import DTYPES
from whystall.sim.ptx.program import Program
from whystall.symbols.ptx import parse_module
from whystall.symbols.toolkit import find_program

COUNT = 6000
MODES = {"rn": "FE_TONEAREST", "rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
# Each format has this many bits of exponent and of fraction.
FIELDS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}


KERNEL = """.version 8.0\n.target sm_90\n.entry k({parameters}) {{
.reg .b32 %i, %word, %offset; .reg .b64 %at, %memory, %global; .reg .pred %idle;
.shared .align 16 .b8 room[{room}];
mad.lo.u32 %i, %ctaid.x, %ntid.x, %tid.x;
{code}
}}"""
# One thread copies the memory to the block's shared memory, or back.
STAGING = """ld.param.u64 %global, [memory]; mov.u64 %memory, room; mov.u32 %offset, 0; bar.sync 0;
setp.ne.u32 %idle, %i, 0; @%idle bra {name}_done;
{name}: cvt.u64.u32 %at, %offset; add.u64 %at, %at, %global; {copy}
add.u32 %offset, %offset, 4; setp.lt.u32 %idle, %offset, {size}; @%idle bra {name};
{name}_done: bar.sync 0;"""
STAGING_IN = "ld.global.u32 %word, [%at]; st.shared.u32 [%offset], %word;"
STAGING_OUT = "ld.shared.u32 %word, [%offset]; st.global.u32 [%at], %word;"


def run_on_registers(code, inputs, outputs, memory=None, is_shared=False):
    """Run the code once in each thread, with the thread's own values in the registers that `inputs` names.

    Return the registers that `outputs` names, as arrays of the given types. %memory is the address of
    `memory`.
    """
    shape = np.broadcast_shapes(*(values.shape for values in inputs.values()))
    count = int(np.prod(shape))
    arrays = {
        name: np.resize(np.broadcast_to(values, shape), -(-count // 32) * 32)
        for name, values in inputs.items()
    }
    threads = len(next(iter(arrays.values())))
    arrays |= {f"{name}_out": np.zeros(threads, dtype) for name, dtype in outputs.items()}
    dtypes = {name: values.dtype for name, values in inputs.items()} | outputs
    lines = [
        f".reg .{'pred' if np.dtype(dtype).kind == 'b' else f'b{8 * np.dtype(dtype).itemsize}'} {name};"
        for name, dtype in dtypes.items()
    ]
    lines += [_transfer("ld", name, name, values.dtype) for name, values in inputs.items()]
    body = [code, *(_transfer("st", name, f"{name}_out", np.dtype(dtype)) for name, dtype in outputs.items())]
    if is_shared:
        first, last = (
            STAGING.format(name=name, copy=copy, size=memory.nbytes)
            for name, copy in (("first", STAGING_IN), ("last", STAGING_OUT))
        )
        body = [first, *body, last]
    parameters = ", ".join([*(f".param .u64 {name}_at" for name in arrays), ".param .u64 memory"])
    code = "\n".join([*lines, "ld.param.u64 %memory, [memory];", *body])
    text = KERNEL.format(parameters=parameters, room=memory.nbytes if is_shared else 4, code=code)
    block = threads if is_shared else 32
    with untimed_device() as device:
        call_kernel(
            device, text, "test.ptx", Call(None, threads // block, block, 0, [*arrays.values(), memory])
        )
    return [arrays[f"{name}_out"][:count].reshape(shape) for name in outputs]


def _transfer(opcode, register, array, dtype):
    find = f"ld.param.u64 %at, [{array}_at]; mad.wide.u32 %at, %i, {dtype.itemsize}, %at;"
    if dtype.kind == "b" and opcode == "ld":
        return f"{find} ld.global.u8 %word, [%at]; setp.ne.u32 {register}, %word, 0;"
    if dtype.kind == "b":
        return f"{find} selp.u32 %word, 1, 0, {register}; st.global.u8 [%at], %word;"
    operands = f"{register}, [%at]" if opcode == "ld" else f"[%at], {register}"
    return f"{find} {opcode}.global.b{8 * dtype.itemsize} {operands};"


def run_instruction(text, *sources):
    """Run one instruction that computes within each lane. A carry is one more source or result."""
    module = parse_module(f".version 8.0\n.target sm_90\n.entry k() {{\n{text};\n}}\n", "test.ptx")
    (operation,) = Program(module, "k").operations
    form = Form(operation.opcode, operation.modifiers, operation.operands)
    meaning = computation_of(operation, form)
    names = [name for name in form.sources if isinstance(name, str)]
    inputs = dict(zip(names + ["carry_in"] * meaning.reads_carry, sources, strict=True))
    results = form.results + ["carry_out"] * meaning.writes_carry
    code = f"{text};"
    if meaning.reads_carry:
        code = f"selp.u32 %word, 1, 0, carry_in; add.cc.u32 %word, %word, -1; {code}"
    if meaning.writes_carry:
        code += " addc.u32 %word, 0, 0; setp.ne.u32 carry_out, %word, 0;"
    return run_on_registers(
        code, inputs, {name: DTYPES[kind] for name, kind in zip(results, meaning.results, strict=True)}
    )


def mostly_slow(cases, every=30):
    """Each case compiles a kernel, so the everyday tests take only some."""
    return [pytest.param(case, marks=[pytest.mark.slow] * (n % every > 0)) for n, case in enumerate(cases)]


class Case(NamedTuple):
    name: str
    types: str
    """The results' types, a colon, and the types of the sources a, b, c and d. Brackets mark the carry."""
    expected: str
    """A C++ expression for each result, separated by semicolons."""
    mode: str = "rn"
    when: str = "true"
    """A C++ condition for the inputs on which PTX defines the result."""
    ulps: int = 0

    def kinds(self, side):
        return re.findall(r"\w+", self.types.split(":")[side])

    @property
    def text(self):
        results, sources = (len(re.sub(r"\[.*?]", "", side).split()) for side in self.types.split(":"))
        operands = f"{'|'.join('pq'[:results])}, {', '.join('abcd'[:sources])}"
        return self.name if " " in self.name else f"{self.name} {operands}"


def _reference_function(number, case):
    results, sources = case.kinds(0), case.kinds(1)
    reads = [f"{kind} {'abcd'[i]} = (({kind}*)data[{i}])[n];" for i, kind in enumerate(sources)]
    writes = [
        f"(({kind}*)data[{len(sources) + i}])[n] = {expected};"
        for i, (kind, expected) in enumerate(zip(results, case.expected.split(";"), strict=True))
    ]
    return f"""extern "C" void case{number}(void** data, bool* defined) {{
      u32 b = 0, c = 0;
      fesetround({MODES[case.mode]});
      for (int n = 0; n < {COUNT}; n++) {{
        {" ".join(reads)}
        if ((defined[n] = {case.when})) {{ {" ".join(writes)} }}
      }}
      fesetround(FE_TONEAREST);
    }}"""


def compile_reference(cases, folder, cuda_preamble=""):
    """Return a function from a case and its sources to the expected results, and where they are defined."""
    compiler = find_program("nvcc") if cuda_preamble else "g++"
    if not shutil.which("g++") or not compiler:
        pytest.skip("the reference needs g++, and for bf16 and fp8 the cuda extra")
    source, flags = folder / "reference.cpp", ["-fPIC", "-frounding-math", "-ffp-contract=off", "-fwrapv"]
    functions = [_reference_function(number, case) for number, case in enumerate(cases)]
    source.write_text("\n".join(['#include "reference.h"', cuda_preamble, *functions]))
    flags = ["-Xcompiler", ",".join(flags)] if cuda_preamble else flags
    include = f"-I{Path(__file__).parent}"
    subprocess.run([compiler, "-c", "-std=c++17", "-w", include, *flags, source], cwd=folder, check=True)
    subprocess.run(["g++", "-shared", "reference.o", "-o", "reference.so"], cwd=folder, check=True)
    library = ctypes.CDLL(folder / "reference.so")

    def reference(case, sources):
        results = [np.zeros(COUNT, DTYPES[kind]) for kind in case.kinds(0)]
        defined = np.zeros(COUNT, bool)
        arrays = [*(np.broadcast_to(source, COUNT).copy() for source in sources), *results]
        data = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        library[f"case{cases.index(case)}"](data, ctypes.c_void_p(defined.ctypes.data))
        return results, defined

    return reference


@cache
def sample_operands(kind, seed):
    """Return random operands. Half of them are edge values, so that most pairs of those meet."""
    random, dtype = np.random.default_rng(seed), DTYPES[kind]
    if kind == "pred":
        return random.random(COUNT) < 0.5
    if kind.endswith("x2"):
        return np.stack([sample_operands(kind[:-2], seed + half) for half in (10, 20)], 1).view(dtype).ravel()
    bits = 8 * dtype.itemsize
    noise = random.integers(0, 1 << bits, COUNT, np.uint64)
    # Few bits make ties and exact results, and small numbers make shifts and fields that fit.
    shifts = random.integers(0, bits, COUNT, np.uint64)
    if kind in FIELDS:
        exponent, fraction = FIELDS[kind]
        one, infinity = (1 << exponent - 1) - 1 << fraction, (1 << exponent) - 1 << fraction
        powers = [one + (power << fraction) for power in (-1, 0, 1, 7, 8, 15, 16, 31, 32, 63, 64)]
        edges = [0, 1, 1 << fraction, infinity, *(power for power in powers if power < infinity)]
        edges = [edge + step for edge in edges for step in (-1, 0, 1) if edge + step >= 0]
        edges = [edge | sign << bits - 1 for edge in edges for sign in (0, 1)]
        scale = (one + (random.integers(-14, 15, COUNT) << fraction)).astype(np.uint64)
        tame = (noise >> shifts << shifts) & ((1 << fraction) - 1 | 1 << bits - 1) | scale
    else:
        edges = [0, 2, 8, 16, 32, 64, 128, 256, 1 << 15, 1 << 16, 1 << 24, 1 << 31, 1 << 32, 1 << 63]
        edges = [(edge + step) % (1 << bits) for edge in edges for step in (-1, 0, 1)]
        edges += [
            ((1 << bits - 2) + (1 << max(bits - 2 - kept, 0)) + step) for kept in (8, 24) for step in (0, 1)
        ]
        tame = np.where(noise & 1, noise >> shifts, random.integers(-8, 70, COUNT).astype(np.uint64))
    edges = random.choice(np.array(edges, np.uint64), COUNT)
    return (
        np.choose(random.integers(0, 4, COUNT), (edges, edges, tame, noise))
        .astype(f"u{bits // 8}")
        .view(dtype)
    )


def _comparable(values, kind):
    """Return the values' bits, with all NaNs mapped to one pattern."""
    element = kind.removesuffix("x2")
    bits = values.view(f"u{DTYPES[element].itemsize}").reshape(len(values), -1)
    if element not in FIELDS:
        return bits
    exponent, fraction = FIELDS[element]
    magnitude = (1 << exponent + fraction) - 1
    return np.where(bits & magnitude > magnitude >> fraction << fraction, magnitude, bits)


def assert_matches_reference(reference, case):
    sources = [sample_operands(kind, seed) for seed, kind in enumerate(case.kinds(1))]
    wanted, defined = reference(case, sources)
    assert defined.any()
    for kind, result, values in zip(case.kinds(0), run_instruction(case.text, *sources), wanted, strict=True):
        got, expected = _comparable(result, kind), _comparable(values, kind)
        distance = np.maximum(got, expected) - np.minimum(got, expected)
        wrong = np.flatnonzero(defined & (distance > case.ulps).any(axis=1))
        assert not wrong.size, (
            f"{[source[wrong[0]] for source in sources]} gave "
            f"{list(map(hex, got[wrong[0]]))}, not {list(map(hex, expected[wrong[0]]))}"
        )
