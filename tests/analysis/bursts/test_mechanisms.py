"""Each mechanism is found in made-up bursts that have it, and not in their mended twins."""

import random
import re

import pytest
from pytest import approx

from tests.builders.bursts import burst, bursts, explained
from tests.results import assert_conserved, shares
from whystall.analysis.bursts.control import Outcome, mispredict_rate
from whystall.analysis.bursts.observation import Process
from whystall.profile import Frame

pytest.importorskip("iced_x86")

BASE, MB = 0x7F00_0000_0000, 1 << 20
STARTS = range(0, 8000, 401)
LOOP_END = ["addq $8,%rax", "cmpq %r9,%rax", "jne .+2"]
SUM = ["addl (%rax),%edx", *LOOP_END]
CHASE = ["addq 8(%rax),%rdx", "movq (%rax),%rax", "testq %rax,%rax", "jne .+2"]
AFTER_THE_LOAD = {1: 970, 2: 10, 3: 10, 0: 10}


def found(subject):
    return [(finding.rule, finding.line) for finding in subject.findings if finding.gain.expected]


def walk(address):
    return lambda n: [(0, address(n)), 1, 2, 3]


def chase(address):
    return lambda n: [(0, address(n) + 8), (1, address(n)), 2, 3]


def scattered(count, spacing, seed=0):
    order = random.Random(seed).sample(range(count), min(count, 9000))
    return lambda n: BASE + spacing(order[n % len(order)])


def test_a_column_walk_names_its_stride_and_range():
    subject = explained(SUM, bursts(walk(lambda n: BASE + n * 16400), STARTS, 40), AFTER_THE_LOAD)
    assert found(subject) == [("strided-access", 1)]
    # The bursts cover 7,658 strides.
    assert "stride of 16,400 bytes over 120 MB, which uses 6%" in subject.findings[0].evidence
    assert subject.bottleneck == ["backend_bound", "memory_bound"]
    assert {cause.basis for cause in subject.causes} == {"modelled"}
    assert_conserved(subject)


def test_a_column_that_a_cache_holds_must_still_come_from_memory():
    program = ["movl (%rax),%ecx", *LOOP_END]
    made = bursts(walk(lambda n: BASE + n * 80_004), range(0, 1000, 120), 40)
    subject = explained(program, made, AFTER_THE_LOAD, process=Process(huge_page_share=1))
    assert found(subject) == [("strided-access", 1)]
    assert subject.findings[0].gain.expected > 0.4


def test_a_stream_through_the_same_memory_gets_no_advice():
    program = ["paddd (%rax),%xmm0", *LOOP_END]
    subject = explained(program, bursts(walk(lambda n: BASE + n * 16), range(0, 8 * MB, MB)))
    assert subject.findings == []
    assert shares(subject)["memory_bound"] > 0.5


def test_a_stride_within_a_small_array_gets_no_advice():
    assert found(explained(SUM, bursts(walk(lambda n: BASE + n % 50 * 320), STARTS, 40))) == []


@pytest.mark.parametrize(("row_bytes", "wanted"), [(4096, [("cache-set-conflicts", 1)]), (4096 + 64, [])])
def test_rows_of_a_power_of_two_conflict(row_bytes, wanted):
    made = bursts(walk(lambda n: BASE + n % 24 * row_bytes + n // 24 * 4), STARTS[:3], 96)
    assert found(explained(SUM, made, AFTER_THE_LOAD)) == wanted


def test_a_scattered_list_is_pointer_chasing():
    made = bursts(chase(scattered(1 << 21, lambda n: n * 64)), STARTS, 40)
    subject = explained(CHASE, made, AFTER_THE_LOAD, process=Process(huge_page_share=1))
    assert found(subject) == [("pointer-chasing", 1)]
    assert int(re.search(r"about (\d+) MB", subject.findings[0].evidence)[1]) == approx(128, rel=0.35)
    assert subject.findings[0].gain.expected > 0.85


def test_links_within_a_window_that_moves_on_stay_in_the_caches():
    """Each burst of five turns lies in another 16 KB, as when a compressor follows a chain of matches."""
    near = scattered(256, lambda n: n * 64)
    made = bursts(chase(lambda n: near(n) + n // 401 * 8 * MB), STARTS, 5)
    subject = explained(CHASE, made, AFTER_THE_LOAD, process=Process(huge_page_share=1))
    assert found(subject) == []
    assert shares(subject)["memory_bound"] < 0.2


def test_a_list_in_order_is_promised_nothing():
    assert found(explained(CHASE, bursts(chase(lambda n: BASE + n * 64), range(0, 2 * MB, MB // 4)))) == []


@pytest.mark.parametrize(("huge_page_share", "wanted"), [(0, [("tlb-misses", 1)]), (1, [])])
def test_few_lines_on_many_pages_miss_the_tlb(huge_page_share, wanted):
    address = scattered(8000, lambda n: n * 4096 + n * 37 % 64 * 64)
    made = bursts(chase(address), random.Random(1).sample(range(8000), 40), 30)
    assert (
        found(explained(CHASE, made, AFTER_THE_LOAD, process=Process(huge_page_share=huge_page_share)))
        == wanted
    )


def test_the_registers_of_samples_show_a_footprint_that_the_bursts_cannot():
    address, chance = scattered(8000, lambda n: n * 4096 + n * 37 % 64 * 64), random.Random(2)
    made = bursts(chase(address), (0, 4000))
    # The kernel's structure has RAX in its eleventh place.
    registers = {(1, 2): [[0] * 10 + [address(chance.randrange(8000))] + [0] * 16 for _ in range(600)]}
    assert found(explained(CHASE, made, AFTER_THE_LOAD))[0][0] == "pointer-chasing"
    assert found(explained(CHASE, made, AFTER_THE_LOAD, registers=lambda: registers))[0][0] == "tlb-misses"


LOOKUP = [
    "movq (%rax),%rcx",
    "movq (%rdi,%rcx,8),%rdx",
    *["addq %rdx,%rbx", "xorl %edx,%edx", "addq $1,%rsi", "addq $8,%rdi", "cmpl %r8d,%ecx"] * 12,
    *LOOP_END,
]


@pytest.mark.parametrize(("heap", "wanted"), [(3000, [("memory-stalls", 2)]), (0, [])])
def test_samples_decide_whether_a_scattered_load_stalls(heap, wanted):
    address = scattered(1 << 22, lambda n: n * 64)
    made = bursts(lambda n: [(0, BASE - MB + n * 8), (1, address(n)), *range(2, len(LOOKUP))], STARTS[:6], 12)
    samples = dict.fromkeys(range(len(LOOKUP)), 15) | {2: 15 + heap}
    assert found(explained(LOOKUP, made, samples, process=Process(huge_page_share=1))) == wanted


@pytest.mark.parametrize(
    ("store", "wanted"), [("movb %cl,(%rdi)", [("store-forwarding", 2)]), ("movl %edx,(%rdi)", [])]
)
def test_a_load_that_is_wider_than_its_store_is_blocked(store, wanted):
    program = [store, "movl (%rdi),%edx", "xorl %edx,%edx", *LOOP_END]
    assert (
        found(explained(program, bursts(lambda n: [(0, BASE), (1, BASE), 2, 3, 4, 5]), {2: 900, 5: 100}))
        == wanted
    )


@pytest.mark.parametrize(
    ("distance", "order", "cpus", "wanted"),
    [
        (8, (0, 1, 0, 1), 2, ["false-sharing"]),
        (0, (0, 1, 0, 1), 2, ["lock-contention"]),
        (64, (0, 1, 0, 1), 2, []),
        (8, (0, 0, 1, 1), 2, []),
        (8, (0, 1, 0, 1), 1, []),
    ],
    ids=["neighbours", "one word", "padded", "one after the other", "one CPU"],
)
def test_threads_that_write_one_line(distance, order, cpus, wanted):
    made = [burst([[(0, BASE + thread * distance), 1, 2, 3]] * 40, thread) for thread in order]
    subject = explained(
        ["lock addq %rsi,(%rdi)", *LOOP_END], made, AFTER_THE_LOAD, process=Process(cpus=cpus)
    )
    assert [rule for rule, _ in found(subject)] == wanted


def test_a_block_that_passes_from_thread_to_thread_is_not_shared():
    # Both threads have both lines in the course of the run, but never in bursts that follow each other.
    lines = [(0, 0), (1, 64), (1, 0), (0, 64), (0, 0), (1, 64), (1, 0), (0, 64)]
    made = [burst([[(0, BASE + line), 1, 2, 3]] * 40, thread) for thread, line in lines]
    assert found(explained(["lock addq %rsi,(%rdi)", *LOOP_END], made, AFTER_THE_LOAD)) == []


def branching(is_taken, length=10**7, starts=(0, 1000, 2000, 3000), **options):
    program = ["movzbl (%rax),%ecx", "cmpl %r8d,%ecx", "jne .+2", "addq $1,%rsi", *LOOP_END]

    def turn(n):
        return [(0, BASE + n % length), 1, 2, *([] if is_taken(n % length) else [3]), 4, 5, 6]

    return explained(program, bursts(turn, starts), **options)


def coin(n):
    return random.Random(n).random() < 0.5


def test_a_random_branch_is_wrong_half_the_time():
    subject = branching(coin)
    assert found(subject) == [("unpredictable-branches", 3)]
    # A turn takes 1.3 cycles, and every other one about 22 more.
    assert shares(subject)["bad_speculation"] == approx(0.88, abs=0.05)


def test_a_branch_that_decides_what_it_tests_next_gets_only_a_bound():
    program = ["movl (%rax),%ecx", "cmpl %r8d,%ecx", "jne .+2", "addq $8,%rax", "addq $1,%rsi", "jne .+2"]

    def turn(n):
        advances = sum(map(coin, range(n // 100 * 100, n)))
        return [(0, BASE + 800 * (n // 100) + 8 * advances), 1, 2, *([3] if coin(n) else []), 4, 5]

    (finding,) = explained(program, bursts(turn, (0, 1000, 2000, 3000))).findings
    # Without the branch, each turn would wait for a load, a comparison and a select.
    assert (finding.rule, finding.gain.expected) == ("unpredictable-branches", None)


def test_a_branch_of_a_librarys_sort_gets_only_a_bound():
    inlined = Frame("void std::__unguarded_linear_insert<int*>(int*)", "/home/app.c", 3)
    (finding,) = branching(coin, frames={2: inlined}).findings
    assert (finding.rule, finding.gain.expected, "radix" in finding.fix) == (
        "unpredictable-branches",
        None,
        True,
    )


@pytest.mark.parametrize(
    "arguments",
    [
        (lambda n: n % 2,),
        (lambda n: n % 7 in (1, 2, 5),),
        (lambda n: n % 11 == 0,),
        (lambda n: n // 500 % 2,),
        (coin, 200),
    ],
    ids=["alternating", "a pattern", "a fixed count", "sorted", "a short array"],
)
def test_a_branch_that_predictors_learn_gets_no_advice(arguments):
    assert shares(branching(*arguments))["bad_speculation"] == 0


def test_a_sum_of_floats_takes_the_latency_of_its_addition():
    subject = explained(["addsd (%rax),%xmm0", *LOOP_END], bursts(walk(lambda n: BASE + n % 512 * 8)))
    assert found(subject) == [("loop-carried-dependency", 1)]
    # Four instructions need 0.8 cycles and the addition 3.5. With four sums a quarter of that is left.
    assert shares(subject)["retiring"] == approx(0.8 / 3.5, abs=0.01)
    assert subject.findings[0].gain.expected == approx(0.75, abs=0.03)


@pytest.mark.parametrize(("hashes", "wanted"), [(1, [("loop-carried-dependency", 3)]), (2, [])])
def test_chains_that_are_interleaved_already_are_promised_nothing(hashes, wanted):
    steps = ["xorl %ecx,%edx", "imull %ecx,%edx", "xorl %ecx,%esi", "imull %ecx,%esi"][: 2 * hashes]
    program = ["movl (%rax),%ecx", *steps, *LOOP_END]
    made = bursts(lambda n: [(0, BASE + n % 512 * 4), *range(1, len(program))])
    assert found(explained(program, made)) == wanted


@pytest.mark.parametrize(("behind_the_loop", "wanted"), [(20, ["loop-carried-dependency"]), (0, [])])
def test_an_iteration_that_starts_again_and_again_has_inputs_to_interleave(behind_the_loop, wanted):
    program = ["mulsd %xmm1,%xmm0", "addsd (%rax),%xmm0", "addq $1,%rsi", "jne .+2"]
    samples = {1: 500, 2: 500} | ({4: behind_the_loop} if behind_the_loop else {})
    subject = explained(program, bursts(lambda n: [0, (1, BASE), 2, 3]), samples)
    assert [rule for rule, _ in found(subject)] == wanted


@pytest.mark.parametrize(
    ("work", "size", "title", "is_promised"),
    [
        (["addw (%rax),%dx", "adcw $0,%dx"], 2, "A carried value keeps the loop scalar", True),
        (["movl (%rax),%ecx", "cmpl %ecx,%edx", "cmovl %ecx,%edx"], 4, "Loop is not vectorized", True),
        (["movzbl (%rax),%ecx", "cmpl %r8d,%ecx", "jne .+2"], 1, "A condition keeps the loop scalar", False),
    ],
    ids=["checksum", "maximum", "search"],
)
def test_other_shapes_of_scalar_loops(work, size, title, is_promised):
    program = [*work, *LOOP_END]
    first = explained(program, bursts(lambda n: [(0, BASE + n * size), *range(1, len(program))])).findings[0]
    assert (first.rule, first.title, first.gain.expected is not None) == (
        "not-vectorized",
        title,
        is_promised,
    )


@pytest.mark.parametrize(
    ("file", "wanted"), [("lib.c", [("call-overhead", 1)]), ("app.c", []), ("lib.h", [])]
)
def test_a_short_function_that_cannot_be_inlined(file, wanted):
    program = ["call .+5", *LOOP_END, "pushq %rbx", "addq $1,%rsi", "popq %rbx", "ret"]
    made = bursts(lambda n: [(0, BASE), (4, BASE - 8), 5, (6, BASE - 8), (7, BASE), 1, 2, 3])
    assert found(explained(program, made, frames={4: Frame("next", f"/home/{file}", 9)})) == wanted


def test_a_division_by_one_number_is_slow():
    program = ["addq $1,%rsi", "movl %ecx,%eax", "xorl %edx,%edx", "divl %r8d", "addq %rdx,%rbx", "jne .+2"]
    subject = explained(program, bursts(lambda n: range(6)), {4: 990, 0: 10})
    assert found(subject) == [("slow-division", 4)]
    assert "The divisor does not change" in subject.findings[0].evidence
    # The divider takes a new one every 10 cycles, and multiplications need 2.
    assert subject.findings[0].gain.expected == approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    ("target", "wanted"),
    [
        (lambda n: BASE + 4096 + n, [("not-vectorized", 2)]),
        (lambda n: BASE + n + 1, []),
        (lambda n: BASE + 4096 + n * 3, []),
    ],
    ids=["apart", "each feeds the next", "with gaps"],
)
def test_a_scalar_loop_over_bytes(target, wanted):
    program = ["movzbl (%rax),%ecx", "addb %cl,(%rdi)", "addq $8,%rdi", *LOOP_END]
    subject = explained(program, bursts(lambda n: [(0, BASE + n), (1, target(n)), 2, 3, 4, 5]))
    assert [each for each in found(subject) if each[0] == "not-vectorized"] == wanted


def test_indices_that_happen_to_be_in_order_make_no_stream():
    program = ["movl (%rax),%ecx", "incl (%rdi,%rcx,4)", *LOOP_END]
    made = bursts(lambda n: [(0, BASE + 4 * n), (1, BASE + 8192 + 4 * n), 2, 3, 4])
    assert found(explained(program, made)) == []


def test_a_running_sum_is_not_called_independent():
    program = ["addl (%rax),%edx", "movl %edx,(%rdi)", "addq $8,%rdi", *LOOP_END]
    assert (
        found(explained(program, bursts(lambda n: [(0, BASE + 4 * n), (1, BASE + 8192 + 4 * n), 2, 3, 4, 5])))
        == []
    )


@pytest.mark.parametrize(("size", "is_found"), [(6000, True), (1000, False)])
def test_straight_code_that_no_cache_holds(size, is_found):
    chance = random.Random(3)
    made = [burst([range(start, start + 400)]) for start in range(0, size - 399, size // 5)]
    program = ["addq $1,%rsi", "addq $8,%rax", "addq $8,%rdi", "xorl %edx,%edx", "movl %ecx,%eax"] * (
        size // 5
    )
    subject = explained(program, made, dict.fromkeys(chance.sample(range(size), 1000), 1))
    assert [rule for rule, _ in found(subject)] == ["instruction-misses"] * is_found
    # Instructions that were seen once or twice are not declared free of other stalls.
    assert shares(subject)["fetch_latency"] + shares(subject)["unexplained"] == approx(1)


def test_a_call_whose_target_changes_only_between_bursts_is_predicted():
    assert mispredict_rate([[Outcome(target)] * 3 for target in range(6)]) == 0


@pytest.mark.parametrize(("column_bytes", "advice"), [(0, "an array of its own"), (4, "Interchange")])
def test_an_interchange_needs_other_columns(column_bytes, advice):
    made = bursts(walk(lambda n: BASE + n * 16400 + n // 1000 * column_bytes), range(0, 8000, 1000), 40)
    (finding,) = explained(SUM, made, AFTER_THE_LOAD).findings
    assert [each for each in ("an array of its own", "Interchange") if each in finding.fix] == [advice]
