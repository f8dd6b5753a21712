"""Measures hot lines from perf's samples against `perf report`, in CPU seconds, and the reader's memory.

    python -m benchmarks.samples [--samples N]

Needs perf and cc. Takes some minutes, nearly all of them in `perf report`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import WHYSTALL, cpu_seconds
from tests.builders.recordings import compile_program, perf_script, record

PERIOD_NANOSECONDS, THREADS = 20_000, 4
# The least that perf can do for this table: no callers, no inlined frames and no inclusive costs.
REPORT = ["perf", "report", "-s", "srcline", "--stdio", "--no-children", "--no-inline", "-g", "none", "-i"]
PEAK = "import sys, whystall; whystall.read(sys.argv[1]); print(open('/proc/self/status').read())"


def recording(folder: Path, samples: int, *options: str) -> tuple[Path, int]:
    """The file, and how many samples it really has."""
    program = compile_program(Path(tempfile.mkdtemp(dir=folder), "hashes"))
    milliseconds = samples * PERIOD_NANOSECONDS // THREADS // 1_000_000
    path = record(
        program,
        *options,
        event="cpu-clock",
        period=PERIOD_NANOSECONDS,
        threads=THREADS,
        milliseconds=milliseconds,
    )
    return path, perf_script(path, "-F", "tid").count("\n")


def peak_megabytes(path: Path) -> float:
    """Of our own process. perf's is not in our hands."""
    status = subprocess.run([sys.executable, "-c", PEAK, path], check=True, capture_output=True, text=True)
    return int(status.stdout.partition("VmHWM:")[2].split()[0]) / 1024


def compare_speed(title: str, path: Path, samples: int) -> None:
    ours = sorted(cpu_seconds([*WHYSTALL, "top", "--by", "line", str(path)]) for _ in range(3))[1]
    peer = cpu_seconds([*REPORT, str(path)])
    print(
        f"{title}, {samples:,} samples: perf report {peer:.1f} s, whystall {ours:.2f} s, {peer / ours:.1f}x"
    )


def show_memory(path: Path, samples: int) -> None:
    text = path.with_name("perf.txt")
    text.write_text(perf_script(path))
    print(
        f"{samples:,} samples: {peak_megabytes(path):.0f} MB from perf.data, "
        f"{peak_megabytes(text):.0f} MB from {text.stat().st_size / 2**20:.0f} MB of text"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=500_000)
    samples = parser.parse_args().samples
    with tempfile.TemporaryDirectory() as name:
        # perf's cache of binaries goes there too.
        os.environ["HOME"], folder = name, Path(name)
        with_chains = recording(folder, samples, "-g")
        compare_speed("call chains", *with_chains)
        compare_speed("no call chains", *recording(folder, samples))
        show_memory(*recording(folder, samples // 5, "-g"))
        show_memory(*with_chains)


if __name__ == "__main__":
    main()
