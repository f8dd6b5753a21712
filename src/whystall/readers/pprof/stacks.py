"""Builds the tree of calls from the samples' stacks of locations."""

from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress, count
from typing import Any

import numpy as np

from whystall.profile import Contexts, Kind
from whystall.profile.arrays import Ints, ranges
from whystall.profile.stacks import tree_of_stacks
from whystall.readers.call_stacks import MAX_LINE
from whystall.readers.pprof.encoding import Tables
from whystall.symbols.names import demangle, unknown_in

# One byte can name a location that stands for any number of inlined calls.
_FREE_FRAMES, _MAX_FRAMES_PER_BYTE = 1 << 16, 8


def build_tree(tables: Sequence[Tables]) -> tuple[Contexts, list[Ints]]:
    """Give the tree of all files, and for each sample of each the context in which its stack ends."""
    strings = defaultdict(count(1).__next__, {"": 0})
    frames, stacks, lengths, first_frame = [], [], [], 0
    for part in tables:
        own_frames, own_stacks, own_lengths = _read_stacks(part, strings)
        frames.append(own_frames)
        stacks.append(own_stacks + first_frame)
        lengths.append(own_lengths)
        first_frame += len(own_frames)
    tree, leaves = tree_of_stacks(
        np.concatenate(frames), list(strings), np.concatenate(stacks), np.concatenate(lengths)
    )
    return tree, np.split(leaves, np.cumsum(list(map(len, lengths)))[:-1])


def _read_stacks(tables: Tables, strings: Mapping[str, int]) -> tuple[Ints, Ints, Ints]:
    """Give the arguments of `tree_of_stacks` for one file."""
    stacks, ends = array("Q"), [0]
    for sample in tables.samples:
        stacks.fromlist(sample.location_id[::-1])
        ends.append(len(stacks))
    locations = tables.locations
    rows = tables.rows_of("location", tables.location_ids, np.frombuffer(stacks, np.uint64))
    # Only the locations that samples have are looked into.
    is_used = np.bincount(rows, minlength=len(locations)) > 0
    rows = (np.cumsum(is_used) - 1)[rows]
    calls = _read_calls(tables, list(compress(locations, is_used.tolist())), strings)
    location, is_inlined, function, file, first_line, line, module = calls
    inlined_calls = np.bincount(location, is_inlined)
    if inlined_calls[rows].sum() > _FREE_FRAMES + _MAX_FRAMES_PER_BYTE * len(tables.file.data):
        raise tables.file.error(
            f"its inlined calls exceed the limit of {_MAX_FRAMES_PER_BYTE} frames for each byte"
        )

    # A call is one level of the tree, and the line that it has reached is another.
    entering = [np.where(is_inlined, Kind.INLINED, Kind.CALL), function, file, first_line, module]
    reaching = [np.full(len(line), Kind.LINE), function, file, line, module]
    is_level = np.stack([np.ones(len(line), bool), (file > 0) & (line > 0)], axis=1)
    frames = np.array([entering, reaching], np.int64).transpose(2, 0, 1)[is_level]
    levels = np.bincount(location, is_level.sum(axis=1)).astype(np.int64)
    levels_before = np.append(0, np.cumsum(levels[rows]))
    lengths = np.diff(levels_before[ends])
    return frames, ranges((np.cumsum(levels) - levels)[rows], levels[rows]), lengths


def _read_calls(tables: Tables, locations: Sequence[Any], strings: Mapping[str, int]) -> Ints:
    """Give columns with a row for each location's call, and then for the calls that are inlined in it."""
    message = tables.message
    tables.rows_of("mapping", [mapping.id for mapping in message.mapping], [])
    # pprof too passes over a mapping that is missing.
    modules = defaultdict(str, {mapping.id: tables.string(mapping.filename) for mapping in message.mapping})
    calls = [
        (number, line.function_id, line.line)
        for number, location in enumerate(locations)
        for line in location.line[::-1]
        if line.function_id
    ]
    numbers, function_ids, lines = zip(*calls, strict=True) if calls else ((), (), ())
    functions = message.function[:]
    rows = tables.rows_of("function", [function.id for function in functions], function_ids)
    used, position = np.unique(rows, return_inverse=True)
    string = tables.string
    described = [
        (
            strings[demangle(string(each.name) or string(each.system_name))],
            strings[string(each.filename)],
            each.start_line,
        )
        for each in map(functions.__getitem__, used.tolist())
    ]
    # A location that has no function gets a call with no name.
    unnamed = np.setdiff1d(np.arange(len(locations)), numbers)
    columns = np.zeros((5, len(calls) + len(unnamed)), np.int64)
    columns[0], columns[4, : len(calls)] = np.append(np.array(numbers, np.int64), unnamed), lines
    columns[1:4, : len(calls)] = np.array(described, np.int64).reshape(-1, 3)[position].T
    columns[3:] *= (columns[3:] > 0) & (columns[3:] <= MAX_LINE)
    location, function, file, first_line, line = columns[:, np.argsort(columns[0], kind="stable")]
    module_names = [modules[each.mapping_id] for each in locations]
    unknown = {name: strings[unknown_in(name)] for name in set(module_names)}
    function = np.where(
        function, function, np.array([unknown[name] for name in module_names], np.int64)[location]
    )
    module = np.array([strings[name] for name in module_names], np.int64)[location]
    return np.stack([location, np.diff(location, prepend=-1) == 0, function, file, first_line, line, module])
