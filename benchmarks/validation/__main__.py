"""Prints modelled times and stall reasons beside measured ones, as Markdown tables.

    python -m benchmarks.validation [--set tune|test] [--only REGEX] [--counts]

The roofline is the longer of two times, from the simulator's own counts: DRAM bytes at the peak bandwidth,
and warp instructions at one a cycle for each scheduler.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence

from benchmarks.validation.cases import FOLDER, Case, load_cases
from benchmarks.validation.scores import Outcome, summary
from whystall.hardware.gpu import load_gpu

_COUNTS = ("warp_instructions", "global_sectors", "shared_wavefronts", "dram_bytes")


def simulate(cases: Sequence[Case]) -> list[Outcome]:
    """Cases of one program on one GPU, in one run. Empty if it fails, with the reason on stderr."""
    program, gpu_file = FOLDER / cases[0].program, str(FOLDER / cases[0].gpu)
    command = [sys.executable, "-m", "whystall", "sim", str(program), "--gpu", gpu_file]
    command += ["-f", "json", "--limit", "0", "--", *(word for case in cases for word in case.arguments)]
    print(f"{program.name} on {cases[0].gpu}", file=sys.stderr)
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        return []
    subjects = {subject["short_name"]: subject for subject in json.loads(done.stdout)["subjects"]}
    gpu = load_gpu(gpu_file)
    outcomes = []
    for case in cases:
        subject = subjects[case.kernel]
        counts, causes = subject["counts"], subject["bottleneck"]
        moving = counts["dram_bytes"] / gpu.dram_gb_per_second / 1e3
        issuing = counts["warp_instructions"] / (gpu.sm_count * gpu.schedulers * gpu.clock_mhz)
        reason = causes[1] if len(causes) > 1 else None
        outcomes.append(Outcome(case, subject["seconds"] * 1e6, max(moving, issuing), reason, counts))
    return outcomes


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(cells) + " |")
    print()


def print_times(outcomes: Sequence[Outcome]) -> None:
    header = (
        "Case, Set, GPU, Measured µs, Modelled µs, Error, Roofline's error, Measured reason, Modelled reason"
    )
    print_table(header.split(", "), map(_time_cells, outcomes))
    sets = defaultdict(list)
    for outcome in outcomes:
        sets[outcome.case.set].append(outcome)
    header = "Set, Cases, Median error, Roofline's, Top reason right, Order right for changes above 10%"
    print_table(header.split(", "), ([name, *summary(members)] for name, members in sets.items()))
    print("The roofline is max(DRAM bytes / peak bandwidth, warp instructions / peak issue rate),")
    print("from the simulator's own counts.")


def _time_cells(outcome: Outcome) -> list[str]:
    case = outcome.case
    device = re.sub("NVIDIA |GeForce |Tesla | GPU", "", load_gpu(str(FOLDER / case.gpu)).name)
    times = f"{case.microseconds:,.1f}", f"{outcome.microseconds:,.1f}"
    errors = f"{outcome.error:+.0%}", f"{outcome.roofline_error:+.0%}"
    return [case.name, case.set, device, *times, *errors, case.reason, outcome.reason or "-"]


def print_counts(outcomes: Sequence[Outcome]) -> None:
    print_table(["Case", *_COUNTS], ([o.case.name, *(_ratio(o, n) for n in _COUNTS)] for o in outcomes))
    print("Each figure is the simulator's count over the report's.")


def _ratio(outcome: Outcome, count: str) -> str:
    measured, counted = getattr(outcome.case, count), outcome.counts[count]
    return f"{counted / measured:.2f}" if measured and counted is not None else "-"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--set", choices=["tune", "test"])
    parser.add_argument("--only", metavar="REGEX", type=re.compile, default="", help="in FAMILY/KERNEL")
    parser.add_argument("--counts", action="store_true", help="compare counts, and show no times")
    options = parser.parse_args()
    cases = [c for c in load_cases() if options.set in (None, c.set) and options.only.search(c.name)]
    if not cases:
        parser.error("no case matches")
    runs = defaultdict(list)
    for case in cases:
        runs[case.program, case.gpu].append(case)
    outcomes = [outcome for run in runs.values() for outcome in simulate(run)]
    (print_counts if options.counts else print_times)(outcomes)
    if failed := len(cases) - len(outcomes):
        print(f"\n{failed} of {len(cases)} cases failed to run, and are left out.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
