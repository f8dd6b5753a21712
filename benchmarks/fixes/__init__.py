"""Replayed gains, beside what the simulator saves on the kernel that really has the fix.

Each kernel here is a template on `FIXED`. Both versions are simulated, so this checks the rules and their
replays, and not the timing model.
"""

import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import whystall
from benchmarks.markdown import print_table
from benchmarks.options import Options, need_programs
from whystall.analysis.results import Gain

FOLDER = Path(__file__).parent
HELD_OUT = "held_out"
TUNING = ("access", "applications", "computing", "sharing", "structures")


class Outcome(NamedTuple):
    kernel: str
    saved: float
    rank: int | None
    """The position, from 1, of the first finding that advises the fix."""
    gain: Gain | None

    @property
    def error(self) -> float:
        """A fix that no finding advises counts as one that is expected to save nothing."""
        return abs(((self.gain and self.gain.expected) or 0) - self.saved)

    @property
    def is_within_bound(self) -> bool:
        return self.gain is not None and self.saved <= (self.gain.at_most or 0)


def outcomes(program: str) -> Iterator[Outcome]:
    advising = tomllib.loads((FOLDER / "rules.toml").read_text())
    report = whystall.analyze(whystall.simulate(FOLDER / f"{program}.cu", gpu="h100"), limit=0)
    subjects = {re.search(r"(\w+)<(\w+)>", each.name).groups(): each for each in report.subjects}
    for kernel, rules in advising.items():
        if slow := subjects.get((kernel, "false")):
            named = ((n, each.gain) for n, each in enumerate(slow.findings, 1) if each.rule in rules)
            saved = 1 - subjects[kernel, "true"].seconds / slow.seconds
            yield Outcome(kernel, saved, *next(named, (None, None)))


def run(options: Options, _folder: Path) -> None:
    need_programs("nvcc", "g++")
    sets = {"Tuning": ("sharing",)} if options.quick else {"Held out": (HELD_OUT,), "Tuning": TUNING}
    found = {
        name: [each for program in programs for each in outcomes(program)] for name, programs in sets.items()
    }
    print_table(
        "Kernels | Count: | First finding: | Among the first two: | Median error: | Worst: | `at_most` held:",
        ([name, *_summary(members)] for name, members in found.items()),
    )
    print_table(
        "Kernel | Finding: | Saved: | `expected`: | `at_most`:",
        (_row(each) for members in found.values() for each in members),
    )


def _summary(members: Sequence[Outcome]) -> list[str]:
    errors = [100 * each.error for each in members]
    counts = (len(members), *(sum(each.rank in ranks for each in members) for ranks in ((1,), (1, 2))))
    within = sum(each.is_within_bound for each in members)
    return [*map(str, counts), f"{median(errors):.0f} points", f"{max(errors):.0f} points", str(within)]


def _row(outcome: Outcome) -> list[str]:
    gain = outcome.gain
    figures = (outcome.saved, gain and gain.expected, gain and gain.at_most)
    return [
        outcome.kernel,
        str(outcome.rank or "none"),
        *("" if each is None else f"{each:.0%}" for each in figures),
    ]
