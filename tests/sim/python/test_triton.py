import math
from types import SimpleNamespace

import pytest
from pytest import approx

from tests.sim.python.runs import line_of, needs, simulate
from whystall.sim.python.guest.triton_hooks import describe

pytestmark = needs("torch", "triton")
SCRIPT = "triton_kernels.py"


@pytest.fixture(scope="module", params=["a100", "h100"])
def run(request):
    run = simulate(SCRIPT, "--gpu", request.param, status=1)
    assert run.printed("checked") == "all", run.output
    return run


def test_counts_fall_on_the_scripts_lines(run):
    # The forward pass reads a transposed view, a sector for each element. The backward pass reads rows.
    assert run.counts("center_rows", "load")["global_sectors"] == 256 * 256 + 256 * 256 // 8
    assert run.counts("center_rows", "store")["global_sectors"] == 2 * 256 * 256 // 8
    assert run.counts("center_rows", "sum")["shared_requests"] > 0
    assert run.counts("negate_tiles", "tiles")["global_sectors"] == 2 * 64 * 32 // 8
    assert run.launch_lines("center_rows") == {line_of(SCRIPT, "launch")}


def test_advice_is_in_tritons_words(run):
    finding = run.finding("center_rows", "uncoalesced-global")
    assert finding["line"] == line_of(SCRIPT, "load")
    assert ".contiguous()" in finding["fix"]


def test_the_tuner_takes_the_fastest_and_its_trials_are_no_launches(run):
    (tuning,) = run.report["tunings"]
    best, second, unfit = tuning["trials"]
    assert (tuning["kernel"], tuning["key"]) == ("add_product", "n=256, float16, float32")
    assert best["configuration"]["block"] == run.printed("chosen")
    assert best["seconds"] < second["seconds"]
    assert best["bottleneck"]
    assert best["blocks"] == (256 // int(run.printed("chosen"))) ** 2
    assert unfit["seconds"] is None
    assert "shared memory" in unfit["failure"]
    assert run.kernel("add_product")["launches"] == 3


def test_benchmarks_and_events_give_the_reports_time(run):
    milliseconds = 1000 * run.kernel("add_product")["seconds"] / 3
    assert float(run.printed("benchmark")) == approx(milliseconds)
    assert float(run.printed("events")) == approx(milliseconds, rel=1e-4)


def test_pytorchs_own_work_gets_no_time_and_is_listed_once(run):
    assert math.isnan(float(run.printed("of PyTorch")))
    (message,) = run.warnings("not-simulated")
    assert " mm," in message


def test_an_overrun_names_its_line_and_its_tensor(run):
    (message,) = run.warnings("partial-run")
    assert message.startswith(f"{SCRIPT}:{line_of(SCRIPT, 'overrun')}: ")
    assert "offset 400 of `source`, a float32[100]" in message
    assert "Traceback" in run.output


def test_long_trials_are_timed_from_a_sample_and_the_winner_runs_in_full():
    run = simulate("triton_tuning.py")
    assert len(run.warnings("sampled-trials")) == 1
    best = sum(tuning["trials"][0]["seconds"] for tuning in run.report["tunings"])
    assert best == approx(run.kernel("decay")["seconds"], rel=0.05)


def test_configurations_that_differ_only_in_their_ir_are_told_apart():
    usual = {"kwargs": {}, "num_warps": 4, "num_stages": 3, "num_ctas": 1, "maxnreg": None}
    plain, overridden = (describe(SimpleNamespace(**usual, ir_override=file)) for file in (None, "mine.ptx"))
    assert overridden == plain | {"ir_override": "mine.ptx"}
