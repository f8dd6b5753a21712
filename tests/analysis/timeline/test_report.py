"""A timeline in the views, comparisons, exports and formats, and with the report of its kernels."""

import shlex

import pytest
from pytest import approx

import whystall
from tests.builders.launches import ceilings, stalled_kernel
from tests.builders.timelines import ALL_REDUCE, Program, pytorch_trace, training
from tests.results import only, page_data, where
from whystall.analysis.page.streams import lay_out_streams
from whystall.analysis.timeline.evidence import Run
from whystall.analysis.timeline.host import Host
from whystall.profile.spans import NONE

GEMM = "void ops::gemm<float, 4>(float*, int)"


def paths(rows):
    """Give each row's inclusive microseconds by its path."""
    path, found = [], {}
    for row in rows:
        path[row["depth"] :] = [row["name"]]
        found[" > ".join(path)] = row["inclusive"] / 1000
    return found


def with_python():
    program = Program()
    with program.within("train.py(10): step", "python_function"):
        forward = program.within("torch/nn/modules/linear.py(130): forward", "python_function")
        with forward, program.within("aten::linear"):
            program.now = program.launch(GEMM, 100)
        with program.within("train.py(20): backward", "python_function"):
            program.work(30)
            program.thread = 2
            with program.within("autograd::engine::evaluate_function: AddmmBackward0"):
                program.launch("grad", 40)
            program.thread = 1
    return pytorch_trace(program)


def test_kernels_and_gaps_lie_under_their_python_frames_even_in_the_backward_pass(as_json, save):
    trace = save(with_python())
    assert paths(as_json("tree", trace)["rows"]) == {
        "step": 140,
        "step > forward": 100,
        "step > forward > aten::linear": 100,
        f"step > forward > aten::linear > {GEMM}": 100,
        "step > backward": 40,
        "step > backward > autograd::engine::evaluate_function: AddmmBackward0": 40,
        "step > backward > autograd::engine::evaluate_function: AddmmBackward0 > grad": 40,
    }
    idle = paths(as_json("tree", trace, "--metric", "gpu_idle")["rows"])
    assert (idle["step"], idle["step > backward > (idle: in Python or other host code)"]) == (37, 30)
    by_line = as_json("top", trace, "--by", "line", "--metric", "elapsed")["rows"]
    assert {row["name"]: row["exclusive"] for row in by_line} == {
        "train.py:10": 100_000,
        "train.py:20": 77_000,
    }
    lines = only(whystall.analyze(whystall.read(trace))).lines
    assert {where(row): row.share for row in lines} == approx(
        {("train.py", 10): 100 / 177, ("train.py", 20): 77 / 177}
    )


def test_statistics_are_across_ranks(as_json, save):
    files = [save(pytorch_trace(training(1, kernel=time), rank=rank)) for rank, time in enumerate((100, 300))]
    row = as_json("top", *files, "--stats")["rows"][0]
    assert (row["name"], row["stats"]["min"], row["stats"]["max"], row["stats"]["n"]) == ("gemm", 1e5, 3e5, 2)
    assert as_json("top", *files, "--tracks", "rank=1")["rows"][0]["exclusive"] == 3e5


def test_a_comparison_is_by_cause_and_place(as_json, save):
    before, after = (save(pytorch_trace(training(loading=time))) for time in (300, 0))
    (pair,) = as_json("diff", before, after)["subjects"]
    causes = {each["id"]: (each["seconds_before"], each["seconds_after"]) for each in pair["causes"]}
    assert (causes["data_loader"], causes["compute"]) == (approx((600e-6, 0)), approx((600e-6, 600e-6)))
    assert (pair["verdict"], pair["seconds_before"] - pair["seconds_after"]) == ("faster", approx(600e-6))
    assert "starved-loader" in [finding["rule"] for finding in pair["findings_gone"]]


def test_fewer_steps_are_not_faster(as_json, save):
    before, after = (save(pytorch_trace(training(steps))) for steps in (12, 3))
    (pair,) = as_json("diff", before, after)["subjects"]
    assert (pair["verdict"], pair["speedup"]) == ("same", approx(1))


@pytest.mark.parametrize("suffix", ["md", "svg", "dot", "sarif", "html"])
def test_each_format_has_the_finding(command, save, tmp_path, suffix):
    command(save(pytorch_trace(training())), "-o", output := tmp_path / f"report.{suffix}")
    assert "data loader" in str(page_data(output.read_text()) if suffix == "html" else output.read_text())


@pytest.mark.parametrize("name", ["out.folded", "out.pb.gz", "out.whystall"])
def test_an_export_has_the_same_times(as_json, command, save, tmp_path, name):
    command("export", trace := save(with_python()), "-o", tmp_path / name)
    rows = [as_json("top", file)["rows"][:2] for file in (trace, tmp_path / name)]
    assert [row["exclusive"] for row in rows[0]] == [row["exclusive"] for row in rows[1]] == [100_000, 40_000]


def test_a_saved_timeline_gives_the_same_report(as_json, command, save, tmp_path):
    command(trace := save(pytorch_trace(training())), "-o", saved := tmp_path / "run.whystall")
    assert as_json(saved, "--limit", 0) == as_json(trace, "--limit", 0)


def dominated():
    program = Program()
    for name, time in ((GEMM, 500), (ALL_REDUCE, 300), ("it's_small(int)", 100), ("tiny", 10)):
        program.launch(name, time)
    return pytorch_trace(program)


def test_the_command_records_the_dominant_kernels_but_no_collective(analyze):
    words = shlex.split(only(analyze(dominated())).record_command)
    assert words == ["whystall", "record", "gpu", "--kernel", "gemm|it's_small", "--", "COMMAND"]


def test_no_command_is_offered_while_the_gpu_is_mostly_idle(analyze):
    assert only(analyze(pytorch_trace(training(loading=3000)))).record_command is None


def test_a_kernel_s_report_stands_under_it(as_json, command, save, tmp_path):
    report = save([stalled_kernel("void ops::gemm<float, (int)4>(T1 *, int)")])
    files = [report, save(dominated())]
    gpu, kernel = as_json(*files)["subjects"]
    assert (gpu["name"], kernel) == ("GPU 0", as_json(report)["subjects"][0])
    assert [row["summary"] for row in gpu["kernels"]] == [kernel["summary"], None, None, None]
    assert "gemm" not in gpu["record_command"]
    assert kernel["summary"] in command(*files)
    assert as_json("top", *files)["total"] == 910_000
    command(*files, "-o", saved := tmp_path / "both.whystall")
    assert as_json(saved)["subjects"] == [gpu, kernel]


def test_a_kernel_s_gain_after_a_warm_up_counts_only_the_launches_there(as_json, save):
    program = Program()
    for step in program.steps(5):
        program.launch(GEMM, 1000 if step else 50_000)
        program.launch("other", 3000 if step else 1_000_000)
    launch = stalled_kernel(GEMM)
    launch.metrics |= ceilings(dram=95)
    gpu, kernel = as_json(save([launch]), save(pytorch_trace(program)))["subjects"]
    own = kernel["findings"][0]["gain"]["at_most"]
    gain = next(row["finding"]["gain"] for row in gpu["kernels"] if row["name"] == GEMM)
    assert gain["steady"]["at_most"] == approx(own / 4, rel=0.01)
    assert gain["at_most"] == approx(own * 54 / 1066, rel=0.01)


def test_merged_boxes_keep_the_time_of_each_cause(save):
    (gpu,) = Run(whystall.read(save(pytorch_trace(training(700, loading=3, kernel=2)))).spans).gpus

    def times(streams):
        found = {}
        for row in streams.rows:
            for cause, amount in zip(row.cause, row.amount, strict=True):
                found[row.title, streams.causes[cause]] = (
                    found.get((row.title, streams.causes[cause]), 0) + amount
                )
        return found

    whole, merged = lay_out_streams(gpu, 10**6), lay_out_streams(gpu, 100)
    assert times(whole) == times(merged)
    assert (times(whole)["GPU idle", "data_loader"], times(whole)["stream 7", "compute"]) == (
        699 * 3000,
        700 * 2000,
    )
    assert sum(len(row.start) for row in merged.rows) < 0.8 * sum(len(row.start) for row in whole.rows)


def test_each_gpu_and_thread_has_its_own_spans(save):
    traces = (pytorch_trace(training(), rank=rank) for rank in range(3))
    spans = whystall.read(*map(save, traces)).spans
    host = Host(spans)
    for gpu in range(3):
        assert spans.rows_of_gpu(gpu).tolist() == [row for row in range(len(spans)) if spans.gpu[row] == gpu]
    threads = host.thread_of_lane[spans.lane].tolist()
    for thread in (NONE, *range(len(spans.lanes))):
        assert host.rows_of(thread).tolist() == [row for row, own in enumerate(threads) if own == thread]
