"""Inlined math functions are told from the user's arithmetic, in what nvcc really writes."""

import subprocess

import pytest

from tests.sim.test_tuning import needs_nvcc
from whystall.sim.math_routines import in_math_routines
from whystall.sim.ptx.program import Program
from whystall.symbols.ptx import parse_module
from whystall.symbols.toolkit import find_program

EXACT = ["expf(x)", "logf(x)", "log2f(x)", "sinf(x)", "powf(x, p[1])", "tanhf(x)"]
OTHERS = ["__expf(x)", "__logf(x)", "__sinf(x)", "__powf(x, p[1])", "(0.5f * x + 1.442695f) * x + 0.6931472f"]


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    source = tmp_path_factory.mktemp("math") / "math.cu"
    kernel = 'extern "C" __global__ void k{}(float *p) {{\nfloat x = *p;\nx = {};\n*p = x * x + 3;\n}}\n'
    source.write_text("".join(kernel.format(*each) for each in enumerate(EXACT + OTHERS)))
    command = [find_program("nvcc"), "-ptx", "-lineinfo", source, "-o", "/dev/stdout"]
    return parse_module(
        subprocess.run(command, capture_output=True, text=True, check=True).stdout, "math.ptx"
    )


@needs_nvcc
@pytest.mark.parametrize("call", EXACT + OTHERS)
def test_only_the_line_of_an_exact_function_is_marked(module, call):
    number = (EXACT + OTHERS).index(call)
    operations = Program(module, f"k{number}").operations
    marks = in_math_routines(operations)
    lines = {each.stack[0].line for each, is_marked in zip(operations, marks, strict=True) if is_marked}
    assert lines == ({5 * number + 3} if call in EXACT else set())
