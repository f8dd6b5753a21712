"""AMD's own example. The counts are of its rows, by grep."""

import pytest
from pytest import approx

import whystall
from tests.results import assert_conserved, line_shares, only, shares


def test_stochastic_samples(ncu):
    subject = only(whystall.analyze(whystall.read(ncu / "amd/pc_sampling_stochastic.csv"), limit=0))
    rows = {
        "issued": 20,
        "stalled": 77,
        "waitcnt": 71,
        "alu_dependency": 5,
        "no_instruction": 1,
        "idle_lanes": 0,
    }
    assert {name: shares(subject)[name] * 97 for name in rows} == approx(rows)
    assert shares(subject)["waitcnt.for.vector_memory"] == approx(62 / 71)
    assert line_shares(subject.lines)["vector-ops.cpp", 82] == approx(23 / 97)
    assert (subject.bottleneck, subject.counts.samples) == (["stalled", "waitcnt"], 97)
    assert_conserved(subject)


def test_counters_are_not_taken_for_samples(ncu):
    with pytest.raises(whystall.WhystallError):
        whystall.read(ncu / "amd/mi300x_vcopy_pmc_perf.csv")
