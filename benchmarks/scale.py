"""The flat view with statistics on large generated databases, beside Hatchet."""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.markdown import print_table
from benchmarks.options import Options, say_left_out
from benchmarks.timing import WHYSTALL, Cost, medians, run_once
from tests.builders.calls import Calls, Node
from tests.builders.database import write_by_context, write_database


class Size(NamedTuple):
    contexts: int
    ranks: int
    density: float = 1
    """The part of the lines on which a rank has time."""


# The first is the baseline, which Hatchet reads too.
SIZES = [Size(20_000, 256), Size(20_000, 2560), Size(2000, 100_000, 0.02)]
QUICK_SIZES = [Size(200, 4), Size(200, 40, 0.02)]
FUNCTIONS = 2000
# Each rank's inclusive time for each function, then statistics across the ranks. It ignores recursion.
HATCHET = """
import sys, hatchet
graph = hatchet.GraphFrame.from_hpctoolkit_latest(sys.argv[1], parallel_profiles_mode=True)
frame = graph.dataframe.reset_index()
by_rank = frame[frame["name"].str.startswith("function")].groupby(["name", "profile"])["time (inc)"].sum()
print(by_rank.groupby("name").agg(["sum", "min", "mean", "max", "std"]))
"""
# Resident memory counts the pages of the mapped file, which the system may drop. The heap does not.
HEAP = """
import sys, tracemalloc
from whystall.cli import main
import whystall.api
tracemalloc.start()
main(sys.argv[1:], standalone_mode=False)
print(tracemalloc.get_traced_memory()[1] / 2**20)
"""


def run(options: Options, folder: Path) -> None:
    rows, costs = [], list[Cost]()
    if not options.hatchet:
        say_left_out("the peer", "`--hatchet PYTHON`")
    for size in QUICK_SIZES if options.quick else SIZES:
        tree, arguments = generate(*size), ["top", folder, "--stats", "--limit", "0"]
        write_database(folder, tree)
        commands = [[*WHYSTALL, *arguments]]
        if options.hatchet and not costs:
            write_by_context(folder, tree)
            commands.append([options.hatchet, "-c", HATCHET, folder])
        ours, *peers = medians(commands, options.rounds(7 if len(commands) > 1 else 3))
        costs.append(ours)
        heap = float(run_once([sys.executable, "-c", HEAP, *arguments])[1].split()[-1])
        name = f"{size.contexts:,} by {size.ranks:,}" + (", sparse" if size.density < 1 else "")
        file = f"{(folder / 'profile.db').stat().st_size / 1e6:,.0f} MB"
        rows.append([name, file, *cells(ours, costs[0]), f"{heap:.0f} MB"])
        rows += [["The same with Hatchet", "", *cells(peer, ours), ""] for peer in peers]
    print_table("Contexts by ranks | File: | CPU seconds: | Against the first: | Resident: | Heap:", rows)


def cells(cost: Cost, baseline: Cost) -> list[str]:
    return [f"{cost.seconds:.1f}", f"{cost.seconds / baseline.seconds:.1f}", f"{cost.megabytes:,.0f} MB"]


def generate(contexts: int, ranks: int, density: float) -> Calls:
    """A random tree of calls and lines."""
    random = np.random.default_rng(1)
    nodes, frames = [Node(0, "root"), Node(0, "entry", "main thread"), Node(1, "call", "main")], [2]
    while len(nodes) < contexts:
        caller = frames[int(len(frames) * random.random() ** 0.3)]
        nodes.append(Node(caller, "line", nodes[caller].function, int(random.integers(1, 500))))
        if random.random() < 0.5:
            nodes.append(Node(len(nodes) - 1, "call", f"function_{random.integers(FUNCTIONS)}"))
            frames.append(len(nodes) - 1)
    is_line = np.array([node.kind == "line" for node in nodes])
    time = random.random((ranks, len(nodes))) * is_line * (random.random((ranks, len(nodes))) < density)
    return Calls(nodes, {"CPUTIME (sec)": time})
