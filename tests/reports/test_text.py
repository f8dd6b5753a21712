"""What the one screen of text must not leave out."""

import pytest

from tests.builders.bursts import bursts, diagnosed
from tests.builders.launches import Launch, stalled_kernel, timing
from tests.builders.saved import saved_bytes
from whystall.analysis.results import Gain
from whystall.reports import words


@pytest.mark.parametrize(
    ("name", "shown"),
    [("fused_add_mul_17", "fused_ad…_17"), ("fused_add_mul", "fused_add_m…"), ("add_1", "add_1       ")],
)
def test_a_name_that_is_cut_keeps_its_number(name, shown):
    assert words.padded(name, 12) == shown
    assert words.clipped(name, 12) == shown.rstrip()


def test_a_small_kernel_is_shown_if_only_it_has_a_finding(save, command):
    busy, small = Launch("busy", timing(100)), stalled_kernel("small", 3, issue=99, wait=0.01)
    assert "1. " not in command(save([busy]))
    assert "[math-pipe]" in command(save([busy, small]))


def test_a_report_without_findings_says_so(save, command):
    pytest.importorskip("iced_x86")
    profile = diagnosed(["addq $8,%rax", "jne .+2"], bursts(lambda _: [0, 1]))
    assert "No rule has advice" in command(save(saved_bytes(profile)))


@pytest.mark.parametrize(
    ("gain", "clause"),
    [
        (Gain(0.7, 0.83), "a fix saves about 70%, at most 83%"),
        (Gain(0, 0.2, "replayed"), "a fix saves nothing as things are"),
        (Gain(None, 0.2, "replayed"), "a fix saves at most 20%"),
        (Gain(None, None, "replayed"), "gain unknown"),
    ],
)
def test_an_unknown_gain_is_not_called_nothing(gain, clause):
    assert words.gain_of_a_fix(gain) == clause
