"""Which findings are gone, which cost more time, and which only come into view."""

import pytest

import whystall
from tests.analysis.diff.runs import kernel, launches, stat
from tests.builders.counts import slots
from tests.builders.counts import stat as counted
from tests.builders.launches import Launch, ceilings, issuing, timing
from tests.builders.rocprof import issued, kernel_trace, pc_samples, stalled
from tests.results import only
from whystall.analysis.page.page import build_diff_page
from whystall.symbols.toolkit import find_program


def test_findings_go_and_appear_and_trip_the_gate(diff, save, command):
    plain, full = [kernel()], [kernel(microseconds=150, dram=95)]
    (pair,) = diff(plain, full).subjects
    assert ([f.rule for f in pair.findings_gone], [f.rule for f in pair.findings_new]) == (
        ["memory-latency"],
        ["bandwidth-bound"],
    )
    assert "kernel has bandwidth-bound" in command(
        "diff", save(plain), save(full), "--fail-on", "any", exit_code=3
    )
    assert "same" in command("diff", save(full), save(full), "--fail-on", "any")
    added = [*plain, kernel("added", dram=95), kernel("other")]
    assert "added has" in command(
        "diff", save(plain), save(added), "--fail-on", "bandwidth_bound", exit_code=3
    )


def test_a_finding_that_one_side_lacks_the_data_for_is_not_new(diff, save, command):
    bare = Launch("kernel", timing() | issuing(20) | ceilings())
    for sides in (([bare], [kernel()]), ([kernel()], [bare])):
        (pair,) = diff(*sides).subjects
        assert pair.findings_new == pair.findings_gone == []
        assert pair.differences == ["Findings not compared, since one side lacks the data: memory-latency."]
    assert command("diff", save([bare]), save([kernel()]), "--fail-on", "any")


def test_a_deeper_level_brings_no_findings(diff):
    deeper = slots(300, 0, 0, 700, heavy_ops=0, br_mispredict=0, fetch_lat=0, mem_bound=650)
    (pair,) = diff(counted(slots(300, 0, 0, 700)), counted(deeper)).subjects
    assert pair.findings_new == pair.findings_gone == []
    assert "backend-stalls, memory-stalls" in pair.differences[-1]


def test_a_finding_that_grew_much_is_new(diff):
    small, large = (counted(slots(1000 - n, n, 0, 0)) for n in (110, 600))
    assert [f.rule for f in diff(small, large).subjects[0].findings_new] == ["unpredictable-branches"]
    assert "unpredictable-branches" not in [f.rule for f in diff(large, small).subjects[0].findings_gone]


@pytest.mark.skipif(not all(map(find_program, ("nvcc", "g++"))), reason="needs nvcc and g++")
@pytest.mark.slow
def test_a_worse_old_access_does_not_hide_a_new_one(tmp_path):
    kernels = "".join(
        f"""__global__ void {name}(float *in, float *out) {{
          int i = blockIdx.x * 256 + threadIdx.x;
          float x = in[8 * i];
          out[{index}] = x;
        }}\n"""
        for name, index in (("first", "i"), ("second", "4 * i"))
    )
    calls = "".join(f"{name}<<<64, 256>>>(p, p + (1 << 21));" for name in ("first", "second"))
    (tmp_path / "app.cu").write_text(f"{kernels}int main() {{ float *p; cudaMalloc(&p, 1 << 24); {calls} }}")
    run = whystall.simulate(tmp_path / "app.cu", gpu="a100")
    worse, better = whystall.diff(run, run, pairs=[("first", "second"), ("second", "first")]).subjects
    (new,) = [each for each in worse.findings_new if each.rule == "uncoalesced-global"]
    assert (new.line, new.evidence) == (9, "This line has 100% of what the problem grew by. Line 8 is worse.")
    assert "uncoalesced-global" not in [each.rule for each in better.findings_new]


def test_a_finding_that_a_speed_up_uncovers_is_not_new(diff):
    change = diff([kernel(microseconds=500)], [kernel(dram=95)])
    pair = only(change)
    assert (pair.findings_new, [finding.rule for finding in pair.findings_uncovered]) == (
        [],
        ["bandwidth-bound"],
    )
    assert "uncovered  Bound by DRAM bandwidth [bandwidth-bound]: costs no more than before" in str(change)
    assert "Uncovered, and costs no more than before: Bound by DRAM" in change.to_markdown()
    assert "bandwidth-bound" in build_diff_page(change, ["before", "after"], []).explanations


def test_a_cause_whose_share_alone_grew_is_not_new(diff):
    """Bad speculation takes 50 ms on both sides."""
    before, after = stat(1, counts=slots(950, 50, 0, 0)), stat(0.2, counts=slots(150, 50, 0, 0))
    pair = only(diff(before, after))
    assert pair.findings_new == []
    assert [finding.rule for finding in pair.findings_uncovered] == ["unpredictable-branches"]


def test_an_old_finding_that_costs_more_is_called_worse(diff):
    change = diff(launches(100), launches(200))
    assert only(change).rules_grown == ["memory-latency"]
    assert "worse  Too few loads in flight" in str(change)


def test_the_jitter_of_a_short_kernel_makes_no_finding_worse(diff):
    pair = only(diff(launches(13, long_scoreboard=6, wait=4), launches(14, long_scoreboard=9, wait=1)))
    assert (pair.verdict, pair.findings_new) == ("same", [])


def test_renamed_kernels_bring_no_new_findings(diff):
    change = diff([kernel("a"), kernel("b")], [kernel("c"), kernel("d")])
    assert [(len(added.findings), added.new_rules) for added in change.only_after] == [(1, []), (1, [])]


def test_unpaired_kernels_of_two_vendors_keep_their_own_findings(save, command, tmp_path):
    (tmp_path / "1_kernel_trace.csv").write_text(kernel_trace(("ported", 100_000)))
    (tmp_path / "1_pc_sampling_stochastic.csv").write_text(pc_samples(issued(40), stalled(600)))
    original = save([kernel("first"), kernel("second")])
    assert "ported has" in command("diff", original, tmp_path, "--fail-on", "memory-latency", exit_code=3)
