"""The benchmarks run, and measure what they say."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.__main__ import NAMES
from benchmarks.timing import run_once


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", "--quick", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_each_prints_tables(name):
    done = benchmarks(name)
    assert done.returncode == 0, done.stdout + done.stderr
    if "Left out: this benchmark" in done.stdout:
        pytest.skip(done.stdout.strip().splitlines()[-1])
    tables = [part.splitlines() for part in done.stdout.split("\n\n") if part.startswith("|")]
    assert tables
    for lines in tables:
        assert len(lines) > 2
        assert len({line.count("|") for line in lines}) == 1


@pytest.mark.slow
def test_the_run_goes_on_past_missing_data_and_a_failing_peer(tmp_path):
    done = benchmarks("gains", "scale", "pprof", "--corpus", tmp_path, "--hatchet", "false")
    _, gains, scale, pprof = done.stdout.split("## ")
    assert done.returncode == 1
    assert "needs `--corpus FOLDER`" in gains
    assert "Failed" in scale
    assert "needs `--corpus FOLDER`" in pprof


def test_a_commands_memory_is_its_own():
    ballast = b"x" * (100 << 20)
    small, output = run_once([sys.executable, "-c", "print('done')"])
    large, _ = run_once([sys.executable, "-c", f"b'x' * {len(ballast)}"])
    assert output == "done\n"
    assert small.megabytes < 50 < 100 < large.megabytes
