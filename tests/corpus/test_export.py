"""Exports of real recordings have the figures of the views and the report."""

import pytest
from pytest import approx

from tests.exported import categories, folded, needs_otf2_print, needs_pprof, raw_pprof, sums, table, tool

# With a metric, and how many of the export's units are in one of its own.
RUNS = [
    ("ncu/reports/a100_conv2d_before.ncu-rep", "samples", 1),
    ("ncu/reports/gtx1650_41_launches.ncu-repz", "seconds", 1e9),
    ("hpc/v4/cuda-pc-sampling", "samples", 1),
    ("hpc/v4/ping-pong", "CPUTIME (sec)", 1e9),
    ("hpc/xml/flash-stats", "CPUTIME (usec)", 1e3),
    ("gpgpusim/own/transpose_naive", "threads_reached", 1),
    ("cpu/script/threads-sample-group.txt", "page-faults", 1),
    ("cpu/stat/icl-three-runs.txt", "task-clock", 1e6),
    ("cpu/otf2/ping-pong-papi", "time", 1e9),
]
TOP_DOWN = [
    "stat/spr-level2-default.txt",
    "stat/adl-hybrid-topdownl1.txt",
    "stat/icl-default-percent-only.txt",
    "stat/rkl-topdown-interval-table.txt",
    "stat/zen4-level2-interval-decimal-comma.txt",
    "stat/neoverse-n2-topdownl1.txt",
    "otf2/topdown-synthetic",
]


@needs_pprof
@pytest.mark.parametrize(("run", "metric", "scale"), RUNS)
def test_every_format_has_the_total_of_top(command, as_json, corpus, tmp_path, run, metric, scale):
    if "otf2" in run:
        pytest.importorskip("otf2")
    command("export", corpus / run, "-o", saved := tmp_path / "run.whystall")
    total = as_json("top", corpus / run, "--metric", metric)["total"]
    assert total > 0
    rows = table(command("export", saved, "-o", "-", "-f", "csv"))
    assert sums(rows, "metric")[metric] == approx(total, rel=1e-12)
    stacks = folded(command("export", saved, "-o", "-", "-f", "folded", "--metric", metric))
    assert sum(stacks.values()) == approx(total * scale, abs=1)
    command("export", saved, "-o", tmp_path / "run.pb.gz")
    assert raw_pprof(tmp_path / "run.pb.gz").totals[metric] == approx(total * scale, abs=1)


def test_a_kernels_lines_have_the_reports_shares(command, as_json, ncu):
    path = ncu / "reports/a100_conv2d_before.ncu-rep"
    (subject,) = as_json(path, "--limit", 0)["subjects"]
    lines = sums(table(command("export", path, "-o", "-", "-f", "csv")), "line", metric="samples")
    for line in subject["lines"]:
        assert lines.get(str(line["line"] or ""), 0) / sum(lines.values()) == approx(line["share"])


@needs_otf2_print
@pytest.mark.parametrize("run", TOP_DOWN)
def test_top_down_keeps_its_shares(command, as_json, corpus, tmp_path, run):
    pytest.importorskip("otf2")
    path, anchor = corpus / "cpu" / run, tmp_path / "traces.otf2"
    rows = table(command("export", path, "-o", "-", "-f", "csv", "--metric", "topdown"))
    for number, subject in enumerate(as_json(path)["subjects"], 1):
        ours = [row for row in rows if row["subject"] == subject["name"]]
        amounts, expected = sums(ours, "cause") | sums(ours, "cause_group"), categories(subject)
        total = sum(sums(ours, "metric").values())
        assert {cause: amounts[cause] / total for cause in expected} == approx(expected)
        command("export", path, "-o", anchor, "--subject", number)
        assert "topdown-l1-" in tool("otf2-print", "-Werror", anchor)
        assert categories(as_json(anchor)["subjects"][0]) == approx(expected, abs=1e-4)
