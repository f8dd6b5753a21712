"""Each rule on a program that has its problem, and against the same program with the problem gone."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import whystall
from tests.builders.timelines import ALL_REDUCE, PINNED_UPLOAD, UPLOAD, Program, pytorch_trace, training
from tests.results import only
from whystall.analysis.timeline.evidence import Run
from whystall.analysis.timeline.replay import Change
from whystall.hardware.rule import rules


def starved(program, is_fixed):
    program.load(0 if is_fixed else 3000)
    program.launch("gemm", 2000)


def launching(program, is_fixed):
    for _ in range(1 if is_fixed else 40):
        with program.within("aten::add"):
            program.work(15)
            program.launch("add", 40 * 3 if is_fixed else 3)


def synchronizing(program, is_fixed):
    program.work(400)
    program.launch("gemm", 1000)
    if not is_fixed:
        program.item()


def pageable(program, is_fixed):
    # The pinned copy has 24 GB/s, as the rule takes an A100's to have.
    program.launch(PINNED_UPLOAD if is_fixed else UPLOAD, 1000 if is_fixed else 4000, size=24_000_000)
    program.launch("gemm", 100)


def copying(program, is_fixed):
    program.launch(
        "gemm", 2000, after=program.launch(PINNED_UPLOAD, 1000, 8 if is_fixed else 7, size=1 << 24)
    )


def communicating(program, is_fixed):
    program.launch(ALL_REDUCE, 1000, 8 if is_fixed else 7, after=program.launch("gemm", 2000))


def allocating(program, is_fixed):
    if not is_fixed:
        program.call("cudaMalloc", 300)
    program.launch("gemm", 1000)
    if not is_fixed:
        program.wait("cudaFree", 100)


def multiplying(program, is_fixed):
    program.launch("ampere_h16816gemm" if is_fixed else "ampere_sgemm_128x64_nn", 400 if is_fixed else 1000)


def logging(program, is_fixed):
    program.launch("gemm", 1000)
    with program.within("write_report", "user_annotation"):
        program.work(0 if is_fixed else 3000)


STEPS = {
    "starved-loader": starved,
    "launch-bound": launching,
    "needless-sync": synchronizing,
    "pageable-copies": pageable,
    "serial-copies": copying,
    "exposed-communication": communicating,
    "allocation-in-loop": allocating,
    "fp32-products": multiplying,
    "slow-host": logging,
}


def loop(step, is_fixed=False):
    program = Program()
    for _ in program.steps(8):
        step(program, is_fixed)
    return program


def findings(report):
    return {finding.rule: finding for finding in only(report).findings}


@pytest.mark.parametrize("rule", STEPS)
def test_the_bound_holds_what_the_fixed_program_saves(analyze, rule):
    before, after = loop(STEPS[rule]), loop(STEPS[rule], is_fixed=True)
    saved = 1 - after.length / before.length
    subject = only(analyze(pytorch_trace(before)))
    finding = subject.findings[0]
    assert finding.rule == rule
    assert 0.45 * saved <= finding.gain.expected <= 1.15 * saved
    assert saved - 0.02 <= finding.gain.at_most <= 1.6 * saved
    assert 0 <= finding.start < finding.end <= subject.seconds
    # A pipeline still has to fill and to drain.
    left = findings(analyze(pytorch_trace(after))).get(rule)
    assert left is None or left.gain.at_most < 0.06


def test_every_rule_is_tried():
    assert set(rules("timeline")) == {*STEPS, "straggling-rank"}


def test_a_slow_loader_that_the_queue_hides_is_no_problem(analyze):
    program = loop(lambda program, _: (program.load(1500), program.launch("gemm", 2000)))
    assert findings(analyze(pytorch_trace(program))) == {}


def test_faster_kernels_gain_nothing_while_the_host_is_the_limit(analyze):
    program = loop(lambda program, _: (program.load(3000), program.launch("volta_sgemm_64x64_nt", 400)))
    assert list(findings(analyze(pytorch_trace(program)))) == ["starved-loader"]


def test_a_full_queue_is_not_taken_for_a_slow_host(analyze):
    program, ends = Program(), []
    for _ in range(3000):
        ends.append(program.launch("ampere_sgemm_128x64_nn", 100))
        if len(ends) > 1024:
            # The call returns only when there is room.
            program.now = ends[-1024]
            program.spans[-2] = program.spans[-2]._replace(end=program.now)
    assert findings(analyze(pytorch_trace(program)))["fp32-products"].gain.expected == approx(0.6, abs=0.02)


@pytest.mark.parametrize(
    "gpu", [("Tesla P100", 6), ("NVIDIA GeForce GTX 1660", 7), ("AMD Instinct MI250", 9)]
)
def test_tensor_cores_are_offered_only_where_there_are_any(analyze, gpu):
    program = loop(lambda program, _: program.launch("sgemm_128x128x8_NN", 1000))
    assert findings(analyze(pytorch_trace(program, gpu=gpu))) == {}


def test_memory_that_grows_in_one_round_is_not_allocated_in_a_loop(analyze):
    program = Program()
    for _ in range(8):
        program.call("cudaMalloc", 300)
        program.launch("gemm", 100)
    assert "allocation-in-loop" not in findings(analyze(pytorch_trace(program)))


def test_a_wait_is_found_on_its_line_with_the_fix_for_its_kind(analyze):
    program = Program()
    for _ in program.steps(4):
        program.work(400)
        program.launch("gemm", 1000)
        with program.within("train.py(31): log_loss", "python_function"):
            program.item()
    finding = findings(analyze(pytorch_trace(program)))["needless-sync"]
    assert (finding.file, finding.line, finding.function) == ("train.py", 31, "log_loss")
    assert "3 times, 3 of them here, in aten::item" in finding.evidence
    assert finding.fix.startswith("Keep the value on the GPU")


def ranks(*work, clock_step=0):
    """The ranks compute for their own times, and then leave each collective together."""
    traces = []
    for rank, own in enumerate(work):
        program = Program()
        program.now += rank * clock_step
        for _ in program.steps(6):
            program.launch("gemm", own)
            program.launch(ALL_REDUCE, max(work) - own + 20)
        traces.append(pytorch_trace(program, rank=rank))
    return traces


@pytest.mark.parametrize("clock_step", [0, 40_000])
def test_a_straggler_is_named_whatever_the_clocks(analyze, clock_step):
    *waiting, straggler = analyze(*ranks(1000, 1000, 2500, clock_step=clock_step)).subjects
    assert [gpu.name for gpu in waiting] == ["GPU 0 of rank 0", "GPU 0 of rank 1"]
    for gpu in waiting:
        (finding,) = gpu.findings
        assert (finding.rule, finding.title) == ("straggling-rank", "Collectives wait for rank 2")
        # Shared evenly, each would compute for 1,500.
        assert (finding.gain.expected, finding.gain.at_most) == approx((1000 / 2522, 1500 / 2522), abs=0.005)
        assert "9 ms of `compute`" in finding.evidence
    assert straggler.summary.endswith("The other GPUs wait for this one in collectives.")
    assert straggler.findings == []


def test_even_ranks_have_no_straggler(analyze):
    assert [gpu.findings for gpu in analyze(*ranks(1000, 1005)).subjects] == [[], []]


ACTIONS = st.tuples(st.sampled_from(["work", "launch", "other", "follow", "wait"]), st.integers(1, 60))


@given(st.lists(ACTIONS, max_size=14))
def test_a_run_that_is_not_changed_replays_exactly(save, actions):
    program = Program()
    last = program.launch("gemm", 10)
    for action, length in actions:
        if action == "work":
            program.work(length)
        elif action == "wait":
            program.wait()
        else:
            last = program.launch(
                "gemm", length, 7 if action == "launch" else 8, after=last * (action == "follow")
            )
    (gpu,) = Run(whystall.read(save(pytorch_trace(program))).spans).gpus
    assert gpu.replay.length(Change(), 1) == approx(program.length * 1000)


def test_explain_shows_why_a_rule_fired_or_not(as_json, save):
    trace = save(pytorch_trace(training()))
    for rule in rules("timeline"):
        (subject,) = as_json("explain", rule, trace)["subjects"]
        (case,) = subject["cases"]
        assert (
            bool(case["holds"])
            == subject["fired"]
            == (rule in ("starved-loader", "needless-sync", "serial-copies"))
        )


def test_a_gate_trips_on_a_timeline(command, save):
    trace = save(pytorch_trace(training()))
    assert "GPU 0 has starved-loader" in command(trace, "--fail-on", "starved-loader", exit_code=3)


@pytest.mark.parametrize(
    ("category", "name", "advice"),
    [
        ("cuda_runtime", "cudaLaunchKernel", "Most of it is inside launches"),
        ("cuda_runtime", "cuModuleLoadData", "Most of it is compiling or loading code"),
        ("cuda_runtime", "cudaMalloc", "Most of it is allocating"),
        ("user_annotation", "write_report", "Move work that repeats"),
    ],
)
def test_a_slow_host_gets_the_advice_for_what_it_did(analyze, category, name, advice):
    program = Program()
    program.launch("first", 1)
    program.work(10)
    with program.within(name, category):
        program.work(6000)
    program.launch("second", 1)
    finding = findings(analyze(pytorch_trace(program)))["slow-host"]
    assert f"The longest piece is 6 ms in {name}." in finding.evidence
    assert advice in finding.fix
    assert finding.fix.count("Most of it") + finding.fix.count("Move work") == 1


@pytest.mark.parametrize(
    ("name", "earlier", "has_warm_up"),
    [("Warm-up", 0, True), ("post_warmup", 0, False), ("warmup", 9, False)],
)
def test_a_range_that_is_called_a_warm_up_gets_no_advice(analyze, name, earlier, has_warm_up):
    program = Program()
    for _ in range(earlier):
        program.launch("gemm", 100)
    with program.within(name, "user_annotation"):
        for _ in range(5):
            allocating(program, is_fixed=False)
    program.launch("gemm", 1000)
    report = analyze(pytorch_trace(program))
    assert ("allocation-in-loop" in findings(report)) != has_warm_up
    assert [phase.seconds for phase in only(report).phases[1:]] == [approx(1007e-6)] * has_warm_up


def test_copies_lie_on_the_launches_that_the_trace_has(analyze):
    program = Program()
    for _ in range(10):
        with program.within("aten::to"):
            program.launch(PINNED_UPLOAD, 1000, size=20_000_000)
        program.launch("gemm", 100)
    program.spans = [span for span in program.spans if span.category != "cuda_runtime" or span.start >= 70]
    finding = findings(analyze(pytorch_trace(program)))["serial-copies"]
    assert finding.function == "aten::to"
    assert "They move 200 MB at 20 GB/s." in finding.evidence


def test_a_very_long_warm_up_does_not_hide_the_gain_in_the_steps(analyze):
    program = Program()
    for step in program.steps(5):
        program.launch("gemm", 2000 if step else 900_000_000)
        program.wait()
        program.load(4000)
    report = analyze(pytorch_trace(program))
    gain = findings(report)["starved-loader"].gain
    # Three quarters of the loader's 4 ms, in four steps of 6 ms after 900 s.
    assert (gain.steady.expected, gain.steady.at_most) == approx((3 / 6, 4 / 6), abs=0.005)
    assert gain.expected == approx(4 * 3 / 900_000, rel=0.01)
    for shown in (str(report), report.to_markdown()):
        assert "saves about 50% of the time after the warm-up, at most 67%" in shown
