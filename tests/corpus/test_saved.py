"""Real recordings say the same after they were saved."""

from dataclasses import replace

import pytest

import whystall
from tests.builders.saved import VIEWS, saved_bytes
from whystall.analysis.source_text import SourceText

RUNS = [
    "ncu/reports/a100_conv2d_before.ncu-rep",
    "ncu/reports/a100_2020_few_metrics.ncu-rep",
    "ncu/reports/gh200_triton_silu.ncu-repz",
    "ncu/reports/gtx1650_41_launches.ncu-repz",
    "ncu/reports/rtx4090_transpose_steps.ncu-rep",
    "ncu/reports/v100_miniweather_before.ncu-rep",
    "ncu/csv/transpose_steps_raw.csv ncu/csv/transpose_steps_source_cuda_sass.csv",
    "ncu/csv/transpose_steps_details.csv",
    "hpc/v4/cuda-pc-sampling",
    "hpc/v4/fork-2022",
    "hpc/v4/openmp-loops",
    "hpc/v4/ping-pong",
    "hpc/xml/cpi",
    "hpc/xml/flash-stats",
    "cpu/stat/adl-hybrid-topdownl1.txt",
    "cpu/stat/clx-smt-duplicate-events.txt",
    "cpu/stat/icl-three-runs.txt",
    "cpu/stat/rkl-topdown-interval-table.txt",
    "cpu/stat-layouts/repeat.csv",
    "cpu/script/threads-dwarf-inline-srcline.txt",
    "cpu/script/threads-sample-group.txt",
    "cpu/perfdata/perf.data.hybrid_topology",
]


def with_source_text(profile):
    """A database keeps source files in its folder, which is not saved."""
    source = SourceText(profile)
    files = {profile.contexts.strings[file] for file in profile.contexts.file.tolist()}
    found = {file: "\n".join(lines) + "\n" for file in files if (lines := source.lines(file))}
    return replace(profile, sources=found) if profile.folder else profile


@pytest.mark.parametrize("run", RUNS)
def test_every_command_says_the_same_of_the_saved_file(as_json, corpus, save, run):
    paths = [corpus / name for name in run.split()]
    copy = save(saved_bytes(with_source_text(whystall.read(*paths))))
    for view in VIEWS:
        assert as_json(*view, copy) == as_json(*view, *paths), view
