"""Start-up, a report of one kernel beside DrGPU, and reports of many launches."""

import sys
from collections.abc import Mapping
from pathlib import Path

from benchmarks.markdown import print_table
from benchmarks.options import Options, need_programs, say_left_out
from benchmarks.timing import WHYSTALL, Command, medians
from tests.builders.cubins import compile_cubin, listing
from tests.builders.launches import REASONS, samples, stalled_kernel
from tests.builders.report import report

ROUNDS_OF_SHORT_COMMANDS = 7
# What `ncu --set full` records beside the metrics that whystall reads.
UNUSED_METRICS = {f"lts__t_sectors_kind_{n}.sum": float(n) for n in range(1200)}


def run(options: Options, folder: Path) -> None:
    rounds = options.rounds(ROUNDS_OF_SHORT_COMMANDS)
    idle = {"Python, doing nothing": [sys.executable, "-c", ""], "`whystall --help`": [*WHYSTALL, "--help"]}
    compare("Start-up", idle, rounds, folder)
    if options.drgpu:
        compare("One kernel", one_kernel(*options.drgpu), rounds, folder)
    else:
        say_left_out("one kernel beside DrGPU", "`--drgpu PYTHON FOLDER`")
    need_programs("nvcc", "nvdisasm", "g++")
    counts = (1, 10) if options.quick else (100, 1000)
    same = {f"{n:,}": write_launches(folder, n, 1) for n in counts}
    compare("Launches of one kernel", same, options.rounds(), folder)
    distinct = {f"{n:,}": write_launches(folder, n, n) for n in counts}
    compare("Launches, each of another kernel", distinct, options.rounds(), folder)


def compare(title: str, commands: Mapping[str, Command], rounds: int, folder: Path) -> None:
    seconds = [cost.seconds for cost in medians(list(commands.values()), rounds, folder)]
    rows = (
        [name, f"{own:.2f}", f"{own / seconds[0]:.2f}"] for name, own in zip(commands, seconds, strict=True)
    )
    print_table(f"{title} | CPU seconds: | Against the first:", rows)


def one_kernel(python: str, checkout: str) -> dict[str, Command]:
    """The kernel of DrGPU's own test."""
    drgpu = Path(checkout).absolute()
    raw, source, binary = (drgpu / f"test/vector_add{end}" for end in (".csv", "_s.csv", ".ncu-rep"))
    arguments = ["-i", raw, "-s", source, "-c", drgpu / "mem_config/gtx1650.ini"]
    return {
        "DrGPU, from two CSV pages": [python, drgpu / "main.py", *arguments],
        "whystall, from the same pages": [*WHYSTALL, raw, source],
        "whystall, from the report, with nvdisasm": [*WHYSTALL, binary],
    }


def write_launches(folder: Path, count: int, kernels: int) -> Command:
    """Returns the command that reports on them."""
    cubin = compile_cubin("lines.cu", "-lineinfo")
    offsets = [offset for offset, _, _ in listing(cubin, "divide")]
    launches = [stalled_kernel(f"kernel{n % kernels}", 100 + n) for n in range(count)]
    for launch in launches:
        launch.metrics |= UNUSED_METRICS
        launch.instructions = samples(**dict.fromkeys(REASONS, dict.fromkeys(offsets[:60], 3)))
        launch.symbol, launch.cubin = ("divide" if kernels == 1 else launch.name), cubin
    path = folder / f"{count}-{kernels}.ncu-rep"
    path.write_bytes(report(launches))
    return [*WHYSTALL, path]
