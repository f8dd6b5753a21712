"""Which locations are tracks, and their labels."""

from collections import Counter

from whystall.readers.otf2.definitions import Definitions

_GPU, _METRIC_ONLY = 2, 3
_LOCATIONS_BY_RANK, _MPI = 4, 4


def label_locations(definitions: Definitions) -> dict[int, dict[str, str]]:
    """By rank, threads before GPU streams. A location that only records metrics runs no code."""
    every = definitions.locations
    running = sorted(number for number in every if every[number].kind != _METRIC_ONLY) or sorted(every)
    process = {number: _process(definitions, number) for number in running}
    ranks = _ranks(definitions, list(process.values()))
    labels, seen = {}, Counter[tuple[int, str]]()
    for number in sorted(running, key=lambda n: (ranks[process[n]], every[n].kind == _GPU)):
        rank, noun = ranks[process[number]], "gpustream" if every[number].kind == _GPU else "thread"
        labels[number] = _node(definitions, process[number]) | {
            "rank": str(rank),
            noun: str(seen[rank, noun]),
        }
        seen[rank, noun] += 1
    return labels


def _process(definitions: Definitions, location: int) -> int:
    """A GPU context is a group of its own, which names the process that made it."""
    number = definitions.locations[location].group
    group = definitions.location_groups.get(number)
    is_context = definitions.locations[location].kind == _GPU
    return group.creator if group and is_context and group.creator in definitions.location_groups else number


def _ranks(definitions: Definitions, processes: list[int]) -> dict[int, int]:
    """MPI's ranks. Other processes follow them, in the order of their definitions."""
    worlds = (g for g in definitions.groups.values() if (g.kind, g.paradigm) == (_LOCATIONS_BY_RANK, _MPI))
    by_mpi = [
        _process(definitions, n) for world in worlds for n in world.members if n in definitions.locations
    ]
    return {process: rank for rank, process in enumerate(dict.fromkeys([*by_mpi, *sorted(processes)]))}


def _node(definitions: Definitions, process: int) -> dict[str, str]:
    group = definitions.location_groups.get(process)
    node = group and definitions.nodes.get(group.node)
    return {"node": definitions.text(node.name)} if node else {}
