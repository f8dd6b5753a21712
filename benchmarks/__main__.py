"""Runs the benchmarks, and prints their results as Markdown."""

import argparse
import importlib
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.options import LackingError, Options, say_left_out

# Modules of this package. Each has `run(options, folder)`, and may fill that folder.
NAMES = (
    "speed",
    "scale",
    "samples",
    "pprof",
    "timelines",
    "page",
    "sim",
    "triton_scripts",
    "validation",
    "gains",
    "fixes",
)


def parse_arguments() -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; all by default")
    add("--max-rounds", type=int, metavar="N", help="take each median of at most N runs")
    add("--quick", action="store_true", help="tiny sizes and one round, to check that it runs")
    add("--corpus", metavar="FOLDER", type=Path, default=os.environ.get("WHYSTALL_CORPUS") or None)
    add("--drgpu", nargs=2, metavar=("PYTHON", "FOLDER"), help="an interpreter for DrGPU, and its checkout")
    add("--hatchet", metavar="PYTHON", help="an interpreter that has llnl-hatchet")
    add("--hta", metavar="PYTHON", help="an interpreter that has HolisticTraceAnalysis")
    add("--traces", metavar="FILE", type=Path, nargs="+", help="PyTorch traces to compare with it on")
    add("--release", metavar="PYTHON", help="an interpreter that has an earlier whystall")
    add("--cases", metavar="REGEX", type=re.compile, help="validate only these, of SET/FAMILY/KERNEL")
    add("--counts", action="store_true", help="validate counts instead of times")
    arguments = vars(parser.parse_args())
    names = arguments.pop("names") or list(NAMES)
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"there is no benchmark '{unknown[0]}'. Choose from {', '.join(NAMES)}")
    return names, Options(**arguments)


def succeeds(name: str, options: Options) -> bool:
    """To lack a peer or data is no failure."""
    print(f"## {name}\n")
    try:
        with tempfile.TemporaryDirectory() as folder:
            importlib.import_module(f"benchmarks.{name}").run(options, Path(folder))
    except LackingError as error:
        say_left_out("this benchmark", str(error))
    except subprocess.CalledProcessError as error:
        print(f"Failed: {error}\n")
        print(error.stderr or "", file=sys.stderr)
        return False
    return True


def main() -> int:
    names, options = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    print(f"Python {platform.python_version()} on {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}.\n")
    failed = [name for name in names if not succeeds(name, options)]
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
