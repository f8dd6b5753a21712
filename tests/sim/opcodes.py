"""Runs single instructions, and the same operations as the host's compiler sees them."""

import ctypes
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from whystall.sim.ptx.computation import DTYPES
from whystall.sim.ptx.opcodes import computation
from whystall.symbols.ptx import parse_module
from whystall.symbols.toolkit import find_program

COUNT = 6000
MODES = {"rn": "FE_TONEAREST", "rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
# The bits of the exponent and of the fraction.
FIELDS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}


def parse(text):
    module = parse_module(f".version 8.0\n.target sm_90\n.entry k() {{\n{text};\n}}\n", "test.ptx")
    return module.functions["k"].body.instructions[0]


def run(text, *sources):
    """Its results as a list, for sources given as any type of the right size."""
    decoded = computation(parse(text))
    kinds = ("pred",) * decoded.is_collective + tuple(decoded.sources) + ("pred",) * decoded.reads_carry
    assert [source.itemsize for source in sources] == [DTYPES[kind].itemsize for kind in kinds]
    arguments = [source.view(DTYPES[kind]) for source, kind in zip(sources, kinds, strict=True)]
    for argument in arguments:
        argument.flags.writeable = False
    with np.errstate(all="ignore"):
        results = decoded.apply(*arguments)
    kinds = tuple(decoded.results) + ("pred",) * decoded.writes_carry
    results = [results] if len(kinds) == 1 else list(results)
    assert [result.dtype for result in results] == [DTYPES[kind] for kind in kinds]
    return results


class Case(NamedTuple):
    name: str
    types: str
    """Of the results, and after a colon of the sources a, b, c and d. A flag in brackets is the carry."""
    expected: str
    """In C++, with a semicolon between results."""
    mode: str = "rn"
    when: str = "true"
    """Where PTX defines the result."""
    ulps: int = 0

    def kinds(self, side):
        return re.findall(r"\w+", self.types.split(":")[side])

    @property
    def text(self):
        results, sources = (len(re.sub(r"\[.*?]", "", side).split()) for side in self.types.split(":"))
        operands = f"{'|'.join('pq'[:results])}, {', '.join('abcd'[:sources])}"
        return self.name if " " in self.name else f"{self.name} {operands}"


def _function(number, case):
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
    """Gives a function from a case and its sources to its results, and where they are defined."""
    compiler = find_program("nvcc") if cuda_preamble else "g++"
    if not shutil.which("g++") or not compiler:
        pytest.skip("the reference needs g++, and for bf16 and fp8 the cuda extra")
    source, flags = folder / "reference.cpp", ["-fPIC", "-frounding-math", "-ffp-contract=off", "-fwrapv"]
    functions = [_function(number, case) for number, case in enumerate(cases)]
    source.write_text("\n".join(['#include "reference.h"', cuda_preamble, *functions]))
    flags = ["-Xcompiler", ",".join(flags)] if cuda_preamble else flags
    include = f"-I{Path(__file__).parent}"
    subprocess.run([compiler, "-c", "-std=c++17", "-w", include, *flags, source], cwd=folder, check=True)
    subprocess.run(["g++", "-shared", "reference.o", "-o", "reference.so"], cwd=folder, check=True)
    library = ctypes.CDLL(folder / "reference.so")

    def reference(case, sources):
        results, defined = [np.zeros(COUNT, DTYPES[kind]) for kind in case.kinds(0)], np.zeros(COUNT, bool)
        arrays = [*(np.broadcast_to(source, COUNT).copy() for source in sources), *results]
        data = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        library[f"case{cases.index(case)}"](data, ctypes.c_void_p(defined.ctypes.data))
        return results, defined

    return reference


@cache
def samples(kind, seed):
    """Half are edge values, so that most pairs of them meet."""
    random, dtype = np.random.default_rng(seed), DTYPES[kind]
    if kind == "pred":
        return random.random(COUNT) < 0.5
    if kind.endswith("x2"):
        return np.stack([samples(kind[:-2], seed + half) for half in (10, 20)], 1).view(dtype).ravel()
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
    """Bits, with all NaNs made one."""
    element = kind.removesuffix("x2")
    bits = values.view(f"u{DTYPES[element].itemsize}").reshape(len(values), -1)
    if element not in FIELDS:
        return bits
    exponent, fraction = FIELDS[element]
    magnitude = (1 << exponent + fraction) - 1
    return np.where(bits & magnitude > magnitude >> fraction << fraction, magnitude, bits)


def check(reference, case):
    """With all sources varying, then with each in turn shared by all threads, and then with all shared."""
    varying = [samples(kind, seed) for seed, kind in enumerate(case.kinds(1))]
    trials = [varying, [source[:1] for source in varying]]
    for shared, source in enumerate(varying):
        trials += [[*varying[:shared], source[at : at + 1], *varying[shared + 1 :]] for at in range(3)]
    for sources in trials:
        wanted, defined = reference(case, sources)
        assert defined.any() or sources is not varying
        for kind, got, expected in zip(case.kinds(0), run(case.text, *sources), wanted, strict=True):
            got, expected = _comparable(np.broadcast_to(got, COUNT).copy(), kind), _comparable(expected, kind)
            distance = np.maximum(got, expected) - np.minimum(got, expected)
            wrong = np.flatnonzero(defined & (distance > case.ulps).any(axis=1))
            assert not wrong.size, (
                f"{[np.broadcast_to(source, COUNT)[wrong[0]] for source in sources]} gave "
                f"{list(map(hex, got[wrong[0]]))}, not {list(map(hex, expected[wrong[0]]))}"
            )
