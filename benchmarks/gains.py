"""Predicted gains, beside what the fixes in public reports really saved."""

from pathlib import Path
from typing import NamedTuple

import whystall
from benchmarks.markdown import print_table
from benchmarks.options import Options
from whystall.analysis.results import Gain


class Pair(NamedTuple):
    change: str
    rule: str | None
    """None if no rule proposes this change."""
    before: tuple[str, int]
    after: tuple[str, int]
    """A file and a launch."""


_TRANSPOSE = "rtx4090_transpose_steps.ncu-rep"
PAIRS = [
    Pair(
        "Convolution, A100: threads remapped",
        "uncoalesced-global",
        ("a100_conv2d_before.ncu-rep", 0),
        ("a100_conv2d_after.ncu-rep", 0),
    ),
    Pair("Transpose, RTX 4090: a shared tile", "uncoalesced-global", (_TRANSPOSE, 0), (_TRANSPOSE, 2)),
    Pair("Transpose, RTX 4090: the tile padded", "bank-conflicts", (_TRANSPOSE, 2), (_TRANSPOSE, 3)),
    Pair("Transpose, RTX 4090: two loads a thread", "narrow-loads", (_TRANSPOSE, 3), (_TRANSPOSE, 4)),
    Pair(
        "RMSNorm, H100: float4 loads",
        "narrow-loads",
        ("h100_rmsnorm_before.ncu-repz", 0),
        ("h100_rmsnorm_after.ncu-repz", 0),
    ),
    Pair(
        "miniWeather, V100: no division",
        "slow-math",
        ("v100_miniweather_before.ncu-rep", 2),
        ("v100_miniweather_after.ncu-rep", 2),
    ),
    Pair(
        "Softmax, RTX 5070 Ti: the row in shared memory",
        None,
        ("rtx5070ti_softmax_global.ncu-rep", 0),
        ("rtx5070ti_softmax_shared.ncu-rep", 0),
    ),
]


def measure(folder: Path, pair: Pair) -> tuple[float, Gain | None]:
    """The part of the time that was saved, and the rule's prediction from the first report alone."""
    before, after = (
        whystall.analyze(whystall.read(folder / name), launch=launch).subjects[0]
        for name, launch in (pair.before, pair.after)
    )
    gain = next((finding.gain for finding in before.findings if finding.rule == pair.rule), None)
    return 1 - after.seconds / before.seconds, gain


def run(options: Options, _folder: Path) -> None:
    reports, rows = options.in_corpus("ncu/reports"), []
    for pair in PAIRS[-2:] if options.quick else PAIRS:
        saved, gain = measure(reports, pair)
        predicted = [f"{gain.expected:.1%}", f"{gain.at_most:.1%}"] if gain else ["", ""]
        rows.append([pair.change, f"`{pair.rule}`" if gain else "none", f"{saved:.1%}", *predicted])
    print_table("Change | Rule | Saved: | `expected`: | `at_most`:", rows)
