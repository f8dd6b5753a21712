"""A replayed gain must be near what the simulator saves on the CUDA kernel that really has the fix."""

from functools import cache

import pytest

from benchmarks.fixes import outcomes
from tests.sim.test_tuning import needs_nvcc

pytestmark = [pytest.mark.slow, needs_nvcc]
CASES = {
    "stores repeat in a small part of a large allocation": ("access", "weigh"),
    "bytes lie a pixel apart": ("applications", "grey"),
    "sine and exponential are inlined": ("computing", "waves"),
    "more registers cost occupancy": ("computing", "moments"),
    "conversions of halves repeat in the PTX": ("computing", "project"),
    "one thread sums while its block waits": ("sharing", "centre"),
    "one thread searches after the others have ended": ("structures", "best_of_block"),
    "all fields of a structure are used": ("structures", "stretch"),
}


@cache
def by_kernel(program):
    return {each.kernel: each for each in outcomes(program)}


@pytest.mark.parametrize(("program", "kernel"), CASES.values(), ids=CASES)
def test_the_fix_is_advised_with_its_gain(program, kernel):
    outcome = by_kernel(program)[kernel]
    assert outcome.rank in (1, 2)
    assert outcome.gain.expected == pytest.approx(outcome.saved, abs=0.1)
    assert outcome.is_within_bound


def test_re_read_data_is_found_beside_allocations_that_the_kernel_leaves_alone():
    assert by_kernel("structures")["filter_bank"].rank == 1
