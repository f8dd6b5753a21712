"""Hot lines from perf's samples beside `perf report`, and the reader's memory."""

import os
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks.markdown import print_table
from benchmarks.options import Options, need_programs
from benchmarks.timing import WHYSTALL, medians, run_once
from tests.builders.recordings import compile_program, perf_script, record

PERIOD_NANOSECONDS, THREADS = 20_000, 4
# The least that perf can do for this table: no callers, no inlined frames and no inclusive costs.
REPORT = ["perf", "report", "-s", "srcline", "--stdio", "--no-children", "--no-inline", "-g", "none", "-i"]
PEAK = "import sys, whystall; whystall.read(sys.argv[1]); print(open('/proc/self/status').read())"


def run(options: Options, folder: Path) -> None:
    need_programs("perf", "cc")
    samples = 2000 if options.quick else 500_000
    # perf keeps its cache of binaries there.
    with patch.dict(os.environ, HOME=str(folder)):
        with_chains = recording(folder, samples, "-g")
        kinds = {"With call chains": with_chains, "Without": recording(folder, samples)}
        print_table(
            "Recording | Samples: | `perf report`: | whystall: | Times as fast:",
            [[name, *speed_cells(path, options.rounds())] for name, path in kinds.items()],
        )
        print_table(
            "Samples with call chains: | From perf.data: | From text: | The text:",
            [memory_cells(path) for path in (recording(folder, samples // 5, "-g"), with_chains)],
        )


def recording(folder: Path, samples: int, *options: str) -> Path:
    """With about that many samples."""
    program = compile_program(Path(tempfile.mkdtemp(dir=folder), "hashes"))
    milliseconds = samples * PERIOD_NANOSECONDS // THREADS // 1_000_000
    return record(
        program,
        *options,
        event="cpu-clock",
        period=PERIOD_NANOSECONDS,
        threads=THREADS,
        milliseconds=milliseconds,
    )


def speed_cells(path: Path, rounds: int) -> list[str]:
    (ours,) = medians([[*WHYSTALL, "top", "--by", "line", path]], rounds)
    # Once, as it waits far longer than it computes.
    peer, _ = run_once([*REPORT, path])
    return [
        count(path),
        f"{peer.seconds:.1f} s",
        f"{ours.seconds:.1f} s",
        f"{peer.seconds / ours.seconds:.1f}",
    ]


def memory_cells(path: Path) -> list[str]:
    text = path.with_name("perf.txt")
    text.write_text(perf_script(path))
    sizes = peak_megabytes(path), peak_megabytes(text), text.stat().st_size / 2**20
    return [count(path), *(f"{size:.0f} MB" for size in sizes)]


def count(path: Path) -> str:
    return f"{len(perf_script(path, '-F', 'tid').splitlines()):,}"


def peak_megabytes(path: Path) -> float:
    """Of our own process. perf's is not in our hands."""
    _, status = run_once([sys.executable, "-c", PEAK, path])
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
