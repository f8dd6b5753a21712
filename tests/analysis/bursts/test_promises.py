"""A gain is promised only for a fix that applies, and the fix that saves most comes first."""

import random

import pytest
from msgspec.structs import replace
from pytest import approx

from tests.analysis.bursts.test_mechanisms import (
    AFTER_THE_LOAD,
    BASE,
    CHASE,
    LOOP_END,
    MB,
    STARTS,
    SUM,
    chase,
    coin,
    found,
    scattered,
    walk,
)
from tests.builders.bursts import CORE, burst, bursts, explained, pipeline
from whystall.analysis.bursts.observation import Process
from whystall.analysis.bursts.pipeline import Event
from whystall.hardware.core import Cost

pytest.importorskip("iced_x86")

GUEST = replace(CORE, page_walk_cycles=90, walk_left_by_huge_pages=0.7, page_walkers=4)


def bounds(subject):
    return [finding.title for finding in subject.findings if finding.gain.expected is None]


def cycles_a_turn(program, turn, core, events=()):
    model = pipeline(program, bursts(turn, length=400), core=core)
    timing = model.time(model.traces.timed, range(len(program)), events)
    return timing.cycles / timing.steps * len(program)


@pytest.mark.parametrize(("scheduler", "misses_at_once"), [(35, 4), (75, 8)])
def test_instructions_that_wait_for_a_miss_fill_the_scheduler(scheduler, misses_at_once):
    # The load and the nine additions behind it wait.
    program = ["movl (%rax),%ecx", *["addl $1,%ecx"] * 9]
    core, miss = replace(CORE, scheduler=scheduler), Event(0, 1, latency=1000)
    cycles = cycles_a_turn(program, lambda n: [(0, BASE + 64 * n), *range(1, 10)], core, [miss])
    assert cycles == approx(1000 / misses_at_once, rel=0.15)


def test_prefetching_comes_before_huge_pages_where_it_saves_more():
    program = ["movq (%rax),%rcx", "movl (%rdi,%rcx,4),%ecx", *["addl $1,%ecx"] * 24, *LOOP_END]
    address = scattered(1 << 22, lambda n: n * 64)
    made = bursts(lambda n: [(0, BASE - MB + n * 8), (1, address(n)), *range(2, len(program))], STARTS, 14)
    samples = dict.fromkeys(range(len(program)), 5) | {2: 3000}
    assert found(explained(program, made, samples, core=GUEST))[0] == ("memory-stalls", 2)


def test_misses_that_hide_behind_their_page_walks_are_still_named():
    made = bursts(walk(scattered(1 << 22, lambda n: n * 64)), STARTS, 40)
    subject = explained(SUM, made, AFTER_THE_LOAD, core=replace(GUEST, misses_in_flight=40, page_walkers=2))
    assert bounds(subject) == ["Scattered accesses"]


def test_huge_pages_are_promised_less_in_a_guest():
    made = bursts(walk(scattered(1 << 22, lambda n: n * 64)), STARTS, 40)
    own, nested = (
        next(each.gain.expected for each in explained(SUM, made, AFTER_THE_LOAD, core=core).findings)
        for core in (
            replace(GUEST, walk_left_by_huge_pages=0, misses_in_flight=40),
            replace(GUEST, misses_in_flight=40),
        )
    )
    # The walks are what the loop waits for, and 70% of them is left.
    assert nested == approx(0.3, abs=0.03)
    assert own > 0.5


@pytest.mark.parametrize(
    ("rows", "shift", "wanted"),
    [(1024, 4, "strided-access"), (256, 4, "cache-set-conflicts"), (1024, 0, "cache-set-conflicts")],
    ids=["columns that the cache cannot hold", "columns that it can", "always the same column"],
)
def test_padding_comes_first_only_where_an_interchange_would_save_no_more(rows, shift, wanted):
    made = bursts(walk(lambda n: BASE + n % rows * 4096 + n // rows * shift), STARTS, 40)
    first = explained(SUM, made, AFTER_THE_LOAD).findings[0]
    assert (first.rule, "pad each row" in first.fix.lower()) == (wanted, True)


def test_a_long_list_on_small_pages_is_mended_by_its_order_and_not_by_huge_pages():
    made = bursts(chase(scattered(1 << 18, lambda n: n * 64)), STARTS, 40)
    assert found(explained(CHASE, made, AFTER_THE_LOAD, core=GUEST))[0] == ("pointer-chasing", 1)


@pytest.mark.parametrize(
    ("between", "is_history", "is_promised"),
    [("addl $1,%ecx", False, True), ("imull %ecx,%ecx", False, False), ("addl $1,%ecx", True, False)],
    ids=["indices", "a hash", "a chain of matches"],
)
def test_only_links_that_could_lead_anywhere_are_promised_an_order(between, is_history, is_promised):
    program, chance = ["movl (%rdi,%rcx,4),%ecx", between, "cmpl %r8d,%ecx", "jne .+2"], random.Random(4)
    chains = [chance.sample(range(BASE, BASE + 128 * MB, 64), 40) for _ in range(20)]
    made = [
        burst([(0, at), 1, 2, 3] for at in (sorted(chain, reverse=True) if is_history else chain))
        for chain in chains
    ]
    (finding,) = explained(program, made, AFTER_THE_LOAD, process=Process(huge_page_share=1)).findings
    assert (finding.rule, finding.gain.expected is not None) == ("pointer-chasing", is_promised)


def test_no_select_ends_a_search():
    program = ["movl (%rax),%ecx", "addl $1,%ecx", "cmpl (%rdi,%rcx,4),%edx", "jne .+2", *LOOP_END]

    def lookup(n):
        chance = random.Random(n)
        slot, probes = chance.randrange(2000), 1 + int(chance.expovariate(0.7))
        steps = [step for k in range(probes) for step in (1, (2, BASE + 4 * (slot + k)), 3)]
        return [(0, BASE + MB + 8 * n), *steps, 4, 5, 6]

    subject = explained(program, bursts(lookup, (0, 10**6, 2 * 10**6), 60))
    assert (found(subject), bounds(subject)) == ([], ["Unpredictable end of a loop or search"])


@pytest.mark.parametrize(
    ("side", "is_promised"),
    [
        (["addq $1,%rsi"], True),
        (["xorl %edx,%edx"] * 70, False),
        (["cmpl (%rdi,%rcx,4),%edx", "jne .+2"], False),
    ],
    ids=["short", "long", "a second probe"],
)
def test_a_select_needs_sides_that_are_short_and_do_not_search(side, is_promised):
    program = ["movl (%rax),%ecx", "cmpl %r8d,%ecx", "jne .+2", *side, *LOOP_END]
    slot = scattered(2000, lambda n: n * 4)

    def turn(n):
        steps = [(at, slot(n)) if "(" in text else at for at, text in enumerate(side, 3)]
        return [(0, BASE + MB + 8 * n), 1, 2, *steps * coin(n), *range(3 + len(side), len(program))]

    samples = dict.fromkeys(range(len(program)), 2) | {3: 400, 3 + len(side): 400}
    subject = explained(program, bursts(turn, (0, 10**6, 2 * 10**6), 60), samples)
    assert [each.gain.expected is not None for each in subject.findings] == [is_promised]


def test_a_select_may_read_a_second_array_in_order():
    program = [
        "movl (%rax),%ecx",
        "cmpl %r8d,%ecx",
        "jne .+2",
        "cmpl (%rdi,%rcx,4),%edx",
        "jne .+2",
        *LOOP_END,
    ]

    def turn(n):
        return [(0, BASE + MB + 4 * n), 1, 2, *[(3, BASE + 4 * n), 4] * coin(n), 5, 6, 7]

    assert found(explained(program, bursts(turn, (0, 10**6, 2 * 10**6)))) == [("unpredictable-branches", 3)]


@pytest.mark.parametrize(("step", "is_promised"), [(0, True), (4, False)], ids=["one", "many"])
def test_a_reciprocal_is_promised_only_for_one_divisor(step, is_promised):
    program = [
        "movl (%rax),%r8d",
        "movl %ecx,%eax",
        "xorl %edx,%edx",
        "divl %r8d",
        "addq %rdx,%rbx",
        "jne .+2",
    ]
    made = bursts(lambda n: [(0, BASE + step * n), 1, 2, 3, 4, 5])
    (finding,) = explained(program, made, {4: 990, 0: 10}).findings
    assert (finding.rule, finding.gain.expected is not None) == ("slow-division", is_promised)


def test_a_core_may_know_its_divider_better():
    program, core = (
        ["movl %ecx,%eax", "xorl %edx,%edx", "divl %r8d"],
        replace(CORE, integer_division=Cost(12, 6)),
    )
    assert cycles_a_turn(program, lambda _: range(3), core) == approx(6, rel=0.02)


@pytest.mark.parametrize("forwarding", [1, 5])
def test_a_counter_in_memory_takes_the_forwarding_of_integers(forwarding):
    core = replace(CORE, integer_forwarding_cycles=forwarding)
    cycles = cycles_a_turn(["incl (%rdi,%rcx,4)", "jne .+2"], lambda _: [(0, BASE), 1], core)
    assert cycles == approx(forwarding + 1, rel=0.02)


@pytest.mark.parametrize(
    ("distance", "has_company", "wanted"),
    [(8, True, ["false-sharing"]), (64, True, []), (8, False, [])],
    ids=["neighbours", "padded", "one at a time"],
)
def test_short_threads_stand_for_those_whose_bytes_they_take_over(distance, has_company, wanted):
    made = [
        burst([[(0, BASE + thread % 2 * distance), 1, 2, 3]] * 40, thread, has_company=has_company)
        for thread in range(8)
    ]
    ends = {thread: thread + 1 for thread in range(8)}
    subject = explained(["lock addq %rsi,(%rdi)", *LOOP_END], made, AFTER_THE_LOAD, ends=ends)
    assert [rule for rule, _ in found(subject)] == wanted
