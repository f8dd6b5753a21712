"""Modelled times and stall reasons, beside those of launches that were measured on real GPUs."""

import re
from collections import defaultdict
from pathlib import Path

from benchmarks.options import LackingError, Options, need_programs
from benchmarks.validation.cases import load_cases
from benchmarks.validation.report import print_counts, print_times
from benchmarks.validation.simulation import simulate

QUICK_CASES = "/halo/"


def run(options: Options, _folder: Path) -> None:
    need_programs("nvcc", "g++")
    pattern = options.cases or (QUICK_CASES if options.quick else "")
    runs = defaultdict(list)
    for case in load_cases():
        if re.search(pattern, f"{case.set}/{case.name}"):
            runs[case.program, case.gpu].append(case)
    if not runs:
        raise LackingError("a case that matches `--cases`")
    outcomes = [outcome for cases in runs.values() for outcome in simulate(cases)]
    (print_counts if options.counts else print_times)(outcomes)
