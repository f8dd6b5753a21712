"""Which locations are tracks, and their labels. A location's number is its column in every table."""

import re
from collections import Counter
from dataclasses import dataclass

from whystall.inputs import Input
from whystall.readers.cube.anchor import Anchor, Definition

_MPI_RANK = re.compile("MPI Rank ([0-9]{1,9})")
# Some of SCOREP_PROFILING_FORMAT's values give these in place of threads.
_SUM_OF_THREADS = re.compile("aggregated (worker )?threads|cluster [0-9]+")


@dataclass(frozen=True)
class Locations:
    count: int
    labels: list[dict[str, str]]
    columns: list[list[int]]
    """Of each track. A process has one track for all its threads if any of them are summed."""
    summed: list[int]
    """The columns that are sums over threads."""
    of_processes: list[int]
    """The columns that only hold the metrics of a whole process or node, and are of no track."""


def read_locations(file: Input, anchor: Anchor) -> Locations:
    """By rank, threads before GPU streams."""
    every = anchor["location"]
    if max(every, default=-1) >= len(every):
        raise file.error("its anchor.xml is damaged: the numbers of its locations have gaps")
    named = {group["name"]: group for group in anchor["locationgroup"].values()}
    process = {n: _process(every[n], named) for n in sorted(every) if every[n]["type"] != "metric"}
    rank = {number: _rank(group) for number, group in process.items()}
    summed = [number for number in process if _SUM_OF_THREADS.fullmatch(every[number]["name"])]
    summed_ranks = {rank[number] for number in summed}
    tracks, seen = dict[tuple[tuple[str, str], ...], list[int]](), Counter[tuple[int, str]]()
    for number in sorted(process, key=lambda n: (rank[n], _is_gpu(every[n]))):
        noun = "gpustream" if _is_gpu(every[number]) else "thread"
        labels = _node(process[number]) | {"rank": str(rank[number])}
        if noun != "thread" or rank[number] not in summed_ranks:
            labels[noun] = str(seen[rank[number], noun])
        seen[rank[number], noun] += 1
        tracks.setdefault(tuple(labels.items()), []).append(number)
    others = [number for number in every if number not in process]
    return Locations(len(every), list(map(dict, tracks)), list(tracks.values()), summed, others)


def _is_gpu(location: Definition) -> bool:
    return location["type"].startswith(("gpu", "accelerator"))


def _process(location: Definition, named: dict[str, Definition]) -> Definition:
    """A GPU context is a group of its own, which names the process that made it."""
    group = location.parent or location
    creator = group["Creating location group"]
    return named.get(creator, group) if creator else group


def _rank(process: Definition) -> int:
    """The field counts GPU contexts too, so the name is better."""
    found = _MPI_RANK.fullmatch(process["name"])
    return int(found[1]) if found else process.whole("rank") or 0


def _node(process: Definition) -> dict[str, str]:
    node = process.parent
    return {"node": node["name"].removeprefix(f"{node['class']} ")} if node else {}
