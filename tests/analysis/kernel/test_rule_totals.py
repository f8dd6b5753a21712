"""A rule's gains add up over kernels."""

import pytest

from tests.analysis.diff.runs import kernel

SMALL = [kernel(f"small{n}", 40 + n) for n in range(4)]
PROGRAM = [kernel("largest", 100, dram=95), *SMALL]


def gain_of(subject, rule):
    return next(finding.gain.expected for finding in subject.findings if finding.rule == rule)


def test_a_gain_is_the_seconds_saved_in_each_kernel_over_the_seconds_of_all(analyze):
    report = analyze(PROGRAM, limit=0)
    first = report.rule_totals[0]
    saved = sum(gain_of(each, "memory-latency") * each.seconds for each in report.subjects[1:])
    assert (first.rule, first.kernels) == ("memory-latency", ["small3", "small2", "small1", "small0"])
    assert first.gain == pytest.approx(saved / 266e-6, abs=1e-4)


def test_kernels_that_a_limit_folds_still_count(analyze):
    assert analyze(PROGRAM, limit=1).rule_totals == analyze(PROGRAM, limit=0).rule_totals


def test_one_kernel_has_no_totals(analyze):
    assert analyze(SMALL[:1]).rule_totals == []


def test_a_negligible_kernel_adds_no_rule(analyze):
    report = analyze([kernel("largest", 10_000, dram=95), kernel("tiny", 10)], limit=0)
    assert gain_of(report.subjects[1], "memory-latency") > 0.1
    assert "memory-latency" not in [total.rule for total in report.rule_totals]


@pytest.mark.parametrize("format_", ["text", "md"])
def test_reports_name_the_rule_its_gain_and_its_kernels(command, save, analyze, format_):
    gain = analyze(PROGRAM).rule_totals[0].gain
    (line,) = (
        each
        for each in command(save(PROGRAM), "-f", format_).splitlines()
        if "small3, small2" in each.replace("`", "")
    )
    assert "memory-latency" in line
    assert f"saves about {gain:.0%}" in line


@pytest.mark.parametrize("format_", ["text", "md"])
def test_kernels_that_share_no_fault_get_no_table(command, save, analyze, format_):
    assert analyze(PROGRAM[:2]).rule_totals
    assert "of all kernels' time" not in command(save(PROGRAM[:2]), "-f", format_)
    assert "of all kernels' time" in command(save(PROGRAM), "-f", format_)
