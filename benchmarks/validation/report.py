"""The tables of the outcomes."""

import re
from collections import defaultdict
from collections.abc import Sequence

from benchmarks.markdown import print_table
from benchmarks.validation.cases import FOLDER
from benchmarks.validation.scores import Outcome, summary
from whystall.hardware.gpu import load_gpu

_COUNTS = ("warp_instructions", "global_sectors", "shared_wavefronts", "dram_bytes")


def print_times(outcomes: Sequence[Outcome]) -> None:
    sets = defaultdict(list)
    for outcome in outcomes:
        sets[outcome.case.set].append(outcome)
    print_table(
        "Set | Cases: | Median error: | Roofline's: | Top reason right: | Order right for changes above 10%:",
        ([name, *summary(members)] for name, members in sets.items()),
    )
    print_table(
        "Case | Set | GPU | Measured µs: | Modelled µs: | Error: | Roofline's error: | "
        "Measured reason | Modelled reason",
        map(_time_cells, outcomes),
    )


def _time_cells(outcome: Outcome) -> list[str]:
    case = outcome.case
    device = re.sub("NVIDIA |GeForce |Tesla | GPU", "", load_gpu(str(FOLDER / case.gpu)).name)
    times = f"{case.microseconds:,.1f}", f"{outcome.microseconds:,.1f}"
    errors = f"{outcome.error:+.0%}", f"{outcome.roofline_error:+.0%}"
    return [case.name, case.set, device, *times, *errors, case.reason, outcome.reason or "-"]


def print_counts(outcomes: Sequence[Outcome]) -> None:
    print("Each figure is the simulator's count over the report's.\n")
    header = " | ".join(["Case", *(f"`{count}`:" for count in _COUNTS)])
    print_table(header, ([each.case.name, *(_ratio(each, count) for count in _COUNTS)] for each in outcomes))


def _ratio(outcome: Outcome, count: str) -> str:
    measured, counted = getattr(outcome.case, count), outcome.counts[count]
    return f"{counted / measured:.2f}" if measured and counted is not None else "-"
