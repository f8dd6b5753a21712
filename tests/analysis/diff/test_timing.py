"""Verdicts, their noise, and the sum of all kernels."""

from dataclasses import replace

import pytest
from pytest import approx

import whystall
from tests.analysis.diff.runs import kernel, launches, samples, stat
from tests.builders.calls import calls
from tests.builders.counts import intervals, slots
from tests.results import only
from whystall.analysis.gates import diff_failures, diff_notes
from whystall.profile import ProfileWarning


@pytest.mark.parametrize(
    ("before", "after", "verdict", "origin", "noise"),
    [
        (launches(1000), launches(1020), "same", "default", 0.03),
        (launches(1000), launches(1040), "slower", "default", 0.03),
        (launches(10), launches(11), "same", "default", 0.2),
        (launches(11.9), launches(10), "same", "default", 0.2),
        (launches(1000, 1000), launches(1020, 1020), "slower", "launches", 0.01),
        # Each mean has a standard error of 10%, and t is 4.30 for two degrees of freedom.
        (launches(900, 1100), launches(1080, 1320), "unknown", "launches", 4.30 * 0.1 * 2**0.5),
        (launches(900, 1100), launches(918, 1122), "same", "launches", 4.30 * 0.1 * 2**0.5),
        (launches(100, 900, 400), launches(90, 810, 360), "faster", "launches", 0.01),
        (
            launches(100, 100, blocks=8) + launches(900, blocks=80),
            launches(90, 90, blocks=8) + launches(810, 810, blocks=80),
            "slower",
            "launches",
            0.01,
        ),
        (stat(1, "+- 0.05 "), stat(1.1, "+- 0.055 "), "unknown", "runs", 2.31 * 0.05 * 2**0.5),
        (stat(0.9) + stat(1.1), stat(1.8) + stat(2.2), "slower", "runs", 4.30 * 0.1 * 2**0.5),
        (
            intervals(*[slots(300, 0, 0, 700)] * 6),
            intervals(*[slots(360, 0, 0, 640)] * 5),
            "faster",
            "intervals",
            0.01,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isalpha() else "",
)
def test_noise(diff, before, after, verdict, origin, noise):
    (pair,) = diff(before, after).subjects
    assert (pair.verdict, pair.noise_from, pair.noise) == (verdict, origin, approx(noise))


def test_samples_of_cycles_have_a_verdict(diff):
    before, after = (samples({("main", 2): n}).replace("cpu-clock", "cycles") for n in (60, 20))
    assert diff(before, after).subjects[0].speedup == approx(3, rel=0.05)


def partial(profile):
    return replace(
        profile, warnings=[ProfileWarning("partial-run", "Only the first launches were recorded.")]
    )


def test_two_runs_cannot_call_a_large_change_the_same(diff):
    change = diff(stat(1.3) + stat(1), stat(3))
    (pair,) = change.subjects
    assert (pair.verdict, pair.speedup) == ("unknown", approx(1.15 / 3))
    assert "The verdict is unknown (+160.9%): 1.15 s → 3.00 s." in str(change)


def test_the_total_grows_with_launches_and_new_kernels(diff):
    change = diff(launches(100), [*launches(100, 100, 100), kernel("added", 700)])
    total = change.kernel_total
    assert change.subjects[0].verdict == "same"
    assert (total.seconds_before, total.seconds_after, total.speedup) == approx((1e-4, 1e-3, 0.1))
    assert (total.launches_before, total.launches_after, total.verdict) == (1, 4, "slower")
    for shown in (str(change), change.to_markdown()):
        assert "All kernels together. 10.00x slower: 100 µs → 1.00 ms." in shown


def test_a_total_that_repeats_the_only_pair_is_not_shown(diff):
    assert "All kernels" not in str(diff(launches(100), launches(200)))


def test_programs_and_chosen_kernels_have_no_total(diff):
    assert diff(stat(1), stat(2)).kernel_total is None
    assert diff(launches(100), launches(100, 100), kernel="kernel").kernel_total is None


def test_without_times_the_total_is_judged_in_cycles(diff):
    untimed = kernel()
    del untimed.metrics["gpu__time_duration.sum"]
    untimed.metrics.pop("gpc__cycles_elapsed.avg.per_second", None)
    total = diff([untimed], [untimed] * 4).kernel_total
    assert (total.seconds_before, total.speedup, total.verdict) == (None, approx(0.25), "slower")


@pytest.mark.parametrize(
    ("cut_sides", "launches_after", "verdict"),
    [
        ("before", 8, "unknown"),
        ("before", 1, "faster"),
        ("after", 1, "unknown"),
        ("after", 8, "slower"),
        ("before after", 8, "unknown"),
    ],
)
def test_a_part_of_a_run_is_only_a_lower_bound(save, cut_sides, launches_after, verdict):
    before, after = (whystall.read(save(launches(*[100] * count))) for count in (4, launches_after))
    change = whystall.diff(
        partial(before) if "before" in cut_sides else before,
        partial(after) if "after" in cut_sides else after,
    )
    assert (change.subjects[0].verdict, change.kernel_total.verdict) == ("same", verdict)


def test_two_runs_that_failed_after_the_same_launches_are_compared(save):
    def failed(*kernels):
        profile = whystall.read(save([kernel(*each) for each in kernels]))
        return replace(profile, warnings=[ProfileWarning("partial-run", "app ended with exit status 1.")])

    before = failed(("a", 300), ("b", 100))
    change = whystall.diff(before, failed(("a", 100), ("b", 100)))
    total = change.kernel_total
    assert (total.verdict, total.speedup, total.is_same_part) == ("faster", approx(2), True)
    assert "Each side has only a part of its run" in " ".join(str(change).split())
    assert diff_failures(change, set(), 5) == []
    assert "only a part of their runs" in diff_notes(change, set(), 5)[0]
    # A run that fails sooner has not become faster.
    total = whystall.diff(before, failed(("a", 300))).kernel_total
    assert (total.verdict, total.is_same_part) == ("unknown", False)


def test_a_program_that_was_cut_short_is_not_faster(save):
    whole, short = (whystall.read(save(stat(seconds))) for seconds in (2, 1))
    assert only(whystall.diff(whole, partial(short))).verdict == "unknown"


@pytest.mark.parametrize("metric", ["GKER (sec)", "GPUOP (sec)", "GXCOPY (sec)"])
def test_gpu_time_does_not_judge_the_program(database, metric):
    before, after = (whystall.read(database(calls(**{metric: {"main;1;solve;2": time}}))) for time in (2, 1))
    change = whystall.diff(before, after)
    assert [pair.verdict for pair in change.subjects] == ["unknown"]
    assert change.kernel_total is None or change.kernel_total.verdict == "unknown"
