"""PTX as text."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import whystall
from tests.sim.ptx import module, run
from whystall.errors import WhystallError
from whystall.symbols.ptx import Address, Group, Negated, Real, parse_module

pytestmark = pytest.mark.usefixtures("without_ptxas")

VARIED = module(
    """
    .shared .align 4 .b8 room[128]; mov.u32 %r1, room; mad.lo.u32 %r1, %t, 4, %r1;
    again: st.shared.u32 [%r1], %t; bar.sync 0; ld.global.v2.u32 {%r2, %r3}, [table+8];
    { .param .b32 a; .param .b32 b; st.param.b32 [a], %r2; call.uni (b), twice, (a); ld.param.b32 %r2, [b]; }
    shfl.sync.bfly.b32 %r2|%p2, %r2, 1, 31, -1; atom.global.add.u32 %r4, [%own], %r2;
    cp.async.ca.shared.global [%r1], [%own], 4; setp.eq.u32 %p1, %r4, 0; @%p1 bra again;
    """,
    """.global .align 8 .u32 table[4] = {1, 2, 3, 4};
    .func (.param .b32 y) twice(.param .b32 x) {
        .reg .b32 %v; ld.param.b32 %v, [x]; shl.b32 %v, %v, 1; st.param.b32 [y], %v; ret; }""",
)


def instructions(body, top=""):
    return parse_module(module(body, top), "k.ptx").functions["k"].body.instructions[4:-1]


def test_operands():
    body = "@!%p1 ld.v2.u32 {%r1, _}, [%d1+-8]; /* ; */ op %r1|%p1, 0f3F800000, 0x10, 010, -1; // ;"
    load, other = instructions(body)
    assert (load.guard, load.name) == (Negated("%p1"), "ld.v2.u32")
    assert load.operands == (Group(("%r1", "_")), Address("%d1", -8))
    assert other.operands == (Group(("%r1", "%p1")), Real(0x3F800000, 4), 16, 8, -1)


def test_each_scope_has_its_own_registers_and_labels():
    inner = "{ .reg .b32 %r1; mov.u32 %r1, 5; bra over; mov.u32 %r1, 0; over: add.u32 %r2, %r2, %r1; }"
    body = f"mov.u32 %r1, 100; mov.u32 %r2, 0; {inner} {inner} add.u32 %r1, %r1, %r2; st.u32 [%own], %r1;"
    assert run(body, block=1).out == [110]


def test_inlined_lines_keep_their_callers():
    top = """.file 2 "dir" "b\\303\\251.h"
    .section .debug_str { names: .b8 102,0,95,90,49,103,118,0 }"""
    inlined = """.loc 2 7 1, function_name names, inlined_at 1 1 0
    .loc 2 9 3, function_name names+2, inlined_at 2 7 1
    exit;"""
    text = module("exit;", top).replace("exit;", inlined)
    stack = parse_module(text, "k.ptx").functions["k"].body.instructions[4].stack
    places = [(frame.function, frame.file, frame.line) for frame in stack]
    assert places == [("k", "k.cu", 1), ("f", "dir/bé.h", 7), ("g()", "dir/bé.h", 9)]


def test_initializers():
    top = """.global .s32 numbers[2][2] = {{1, -2}, {0x30, 4}}; .const .f32 real = 1.5;
    .global .u64 pointer = generic(numbers)+8; .global .s32 rest[9] = {7};"""
    body = """
    ld.global.u32 %r1, [numbers+4]; ld.const.b32 %r2, [real]; ld.global.u32 %r4, [rest+32];
    ld.global.u64 %d1, [pointer]; ld.u32 %r3, [%d1]; st.v4.u32 [%out], {%r1, %r2, %r3, %r4};
    """
    assert run(body, top, block=1, out=np.ones(4, np.int32)).out == [-2, 0x3FC00000, 0x30, 0]


def test_lines_alone_are_no_debug_build():
    text = module("exit;").replace("sm_80", "sm_80, debug")
    assert not parse_module(text, "k.ptx").is_debug_build
    assert parse_module(text + ".section .debug_loc { }", "k.ptx").is_debug_build


def test_a_mistake_names_its_line_in_the_file():
    text = module("mov.u32 %r1, 1;\nmov.u32 %r1, 12z;")
    line = text[: text.index("12z")].count("\n") + 1
    with pytest.raises(WhystallError, match=f"PTX: line {line}: .*'12z'"):
        whystall.simulate(text, grid=1, block=1, args=[None])


def simulated(text):
    out = np.zeros(32, np.int32)
    whystall.simulate(text + "\n", grid=1, block=32, args=[out], max_steps=300)
    return out.tolist()


def test_a_truncated_module_is_refused():
    assert simulated(VARIED) == [12] * 32
    for end in range(0, VARIED.rindex("}"), 7):
        with pytest.raises(WhystallError):
            simulated(VARIED[:end])


@settings(max_examples=400)
@given(
    st.randoms(use_true_random=True),
    st.sampled_from(["", *"{}()[],;.:|!@%-0 ", "99999999999", "%r1", "%p1", "again", "twice", "{}", "[]"]),
)
def test_damaged_text_gives_a_result_or_a_clean_error(draw, put):
    at = draw.randrange(len(VARIED))
    try:
        outcome = simulated(VARIED[:at] + put + VARIED[at + draw.choice([0, 1, 2, 3, 5, 9]) :])
    except WhystallError as error:
        outcome = str(error)
    assert outcome
