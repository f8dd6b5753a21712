"""Reads meta.db, which has the metrics and the tree of contexts of a version 4 database."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whystall.profile import ROOT, Contexts, Kind
from whystall.profile.arrays import Ints
from whystall.profile.nodes import Nodes, build_tree
from whystall.readers.hpctoolkit.binary_file import BinaryFile
from whystall.readers.hpctoolkit.database import UNKNOWN_PROCEDURE, source_path

NOT_IN_TREE = -1

_GENERAL, _ID_NAMES, _METRICS, _CONTEXTS, _STRINGS, _MODULES, _FILES, _FUNCTIONS = range(8)

# A context's record is a header, and then the fields that its flags announce.
_HEADER_SIZE, _DRAFT_HEADER_SIZE, _FLAGS_OFFSET = 0x20, 0x18, 0x14
_FLAGS = np.dtype([("flags", "u1"), ("relation", "u1"), ("lexical_type", "u1")])
_FIELDS_OF_FLAG = {
    1: np.dtype([("function", "<u8")]),
    2: np.dtype([("file", "<u8"), ("line", "<u4"), ("padding", "<u4")]),
    4: np.dtype([("module", "<u8"), ("address", "<i8")]),
}
_CALL_RELATION, _INLINED_RELATION = 1, 2
_FUNCTION_TYPE = 0
_LEXICAL_TYPES = {1: Kind.LOOP, 2: Kind.LINE, 3: Kind.INSTRUCTION}
_DRAFT_METRIC_SIZE = 0x18
_INCLUSIVE_SCOPE, _POINT_SCOPE = "execution", "point"

_MAX_FILE_NAME_LENGTH = 255
# Context ids are dense, but for those of contexts that were left out of the tree.
_FREE_IDS, _MAX_IDS_PER_BYTE = 1 << 24, 8


class _Function(NamedTuple):
    """All but the line are the numbers of strings."""

    name: int = 0
    module: int = 0
    file: int = 0
    first_line: int = 0


class MetricIds(NamedTuple):
    in_threads: int
    """This is the id of its values in each thread's profile."""
    is_inclusive: bool
    of_sums: Sequence[int]
    """These are the ids of its sums in the summary profile."""


class _Outline(NamedTuple):
    """The shape of the tree. The root is item 0, the entry points follow, and then the records."""

    entry_names: list[str]
    offsets: list[int]
    """This is where each record starts."""
    parents: list[int]
    item_of_id: dict[int, int]


class MetaDb:
    def __init__(self, folder: Path) -> None:
        self._file = file = BinaryFile(folder, "meta.db", format_id=b"meta", footer=b"_meta.db")
        self.title = file.string_at_pointer(file.section(_GENERAL))
        start, count = file.unpack("QB", file.section(_ID_NAMES))
        self.label_names = [file.string(name).lower() for (name,) in file.table("Q", start, count, 8)]
        # Files from the first half of 2022 say 4.0 too, but have no entry points and other metric tables.
        self._is_draft = file.unpack("12xB", file.section(_METRICS)) == (_DRAFT_METRIC_SIZE,)
        self._header_size = _DRAFT_HEADER_SIZE if self._is_draft else _HEADER_SIZE
        self.metrics = self._read_metrics()
        self._string_ids = strings = defaultdict(itertools.count(1).__next__, {"": 0})
        modules, files = self._read_paths(_MODULES), self._read_paths(_FILES)
        # These three give what each pointer leads to, and start with the null pointer.
        self._modules = {0: 0} | {offset: strings[path] for offset, path in modules.items()}
        self._files = {0: 0} | {offset: strings[source_path(path)] for offset, path in files.items()}
        self._functions = {0: _Function()} | self._read_functions()

    def read_tree(self) -> tuple[Contexts, NDArray[np.int32]]:
        """Give the contexts, and the context of each id. The last element stands for all higher ids."""
        outline = self._read_outline()
        largest_id = max(outline.item_of_id)
        if largest_id > _FREE_IDS + _MAX_IDS_PER_BYTE * len(self._file):
            raise self._file.damaged(f"the context id {largest_id:,} is out of range")
        nodes, node_of_item = self._nodes(outline)
        contexts, position = build_tree(nodes, list(self._string_ids))
        context_of_id = np.full(largest_id + 2, NOT_IN_TREE, dtype=np.int32)
        context_of_id[list(outline.item_of_id)] = position[node_of_item]
        return contexts, context_of_id

    def _read_outline(self) -> _Outline:
        file, outline = self._file, _Outline([], [], [ROOT], {0: ROOT})
        _, offsets, parents, item_of_id = outline
        # Each is an item, with the size and the start of its children's records.
        unvisited: list[tuple[int, int, int]] = []

        def add(parent: int, number: int, size: int, start: int) -> None:
            if number in item_of_id:
                raise file.damaged(f"context {number} is reached twice, so the tree has a cycle")
            item = item_of_id[number] = len(parents)
            parents.append(parent)
            if size:
                unvisited.append((item, size, start))

        if self._is_draft:
            size, start = file.unpack("QQ", file.section(_CONTEXTS))
            unvisited.append((ROOT, size, start))
        else:
            entry_points = file.table("QQI4xQ", *file.unpack("QHB", file.section(_CONTEXTS)))
            for size, start, number, name in entry_points:
                outline.entry_names.append(file.string(name) or "unknown entry")
                add(ROOT, number, size, start)
        while unvisited:
            parent, size, offset = unvisited.pop()
            end = offset + size
            while offset < end:
                size, start, number, words = file.unpack("QQI3xB", offset)
                add(parent, number, size, start)
                offsets.append(offset)
                offset += self._header_size + 8 * words
        return outline

    def _nodes(self, outline: _Outline) -> tuple[Nodes, Ints]:
        """Also give each item's innermost node. A record makes a frame, a place in the code, or both."""
        records = self._read_records(np.array(outline.offsets, np.int64))
        relation, lexical_type, address = records["relation"], records["lexical_type"], records["address"]
        name, own_module, own_file, first_line = self._follow(records["function"], self._functions).T
        path, module = (
            self._follow(records["file"], self._files),
            self._follow(records["module"], self._modules),
        )
        has_place = lexical_type != _FUNCTION_TYPE
        # A call leads straight to an instruction or a line if no function is known for it.
        has_frame = ~has_place | np.isin(relation, (_CALL_RELATION, _INLINED_RELATION))
        strings = list(self._string_ids)
        for row in np.flatnonzero(has_frame & (name == 0)).tolist():
            name[row] = self._string_ids[_name_by_address(strings[module.item(row)], address.item(row))]

        first = 1 + len(outline.entry_names)
        node_of_item = np.cumsum(np.append(np.ones(first, np.int64), 1 + (has_frame & has_place))) - 1
        above, innermost = node_of_item[outline.parents[first:]], node_of_item[first:]
        frame, zeros = innermost - has_place, np.zeros_like(name)
        frames = Nodes(
            parent=above,
            kind=np.where(relation == _CALL_RELATION, Kind.CALL, Kind.INLINED),
            function=name,
            file=np.where(own_file, own_file, path),
            line=first_line,
            module=np.where(own_module, own_module, module),
            address=zeros,
        )
        kind = np.select([lexical_type == n for n in _LEXICAL_TYPES], [*_LEXICAL_TYPES.values()], Kind.BLOCK)
        places = Nodes(np.where(has_frame, frame, above), kind, zeros, path, records["line"], module, address)

        nodes = Nodes(*np.zeros((len(Nodes._fields), node_of_item[-1] + 1), np.int64))
        nodes.kind[1:first] = Kind.ENTRY
        nodes.function[1:first] = [self._string_ids[entry] for entry in outline.entry_names]
        for column, of_frames, of_places in zip(nodes, frames, places, strict=True):
            column[frame[has_frame]], column[innermost[has_place]] = (
                of_frames[has_frame],
                of_places[has_place],
            )
        return nodes, node_of_item

    def _read_records(self, offsets: Ints) -> dict[str, NDArray[Any]]:
        """Give a column for each field. It is 0 where a record lacks the field."""
        header = self._file.gather(_FLAGS, offsets + _FLAGS_OFFSET)
        columns, starts = {name: header[name] for name in _FLAGS.names or ()}, offsets + self._header_size
        for flag, dtype in _FIELDS_OF_FLAG.items():
            having = np.flatnonzero(header["flags"] & flag)
            fields = self._file.gather(dtype, starts[having])
            starts[having] += dtype.itemsize
            for name in dtype.names or ():
                columns[name] = np.zeros(len(offsets), dtype[name])
                columns[name][having] = fields[name]
        return columns

    def _follow(self, pointers: NDArray[np.uint64], targets: Mapping[int, int | _Function]) -> Ints:
        """The targets are in the order of their offsets."""
        offsets = np.array(list(targets), np.uint64)
        rows = np.searchsorted(offsets, pointers, "right") - 1
        if len(stray := pointers[offsets[rows] != pointers]):
            raise self._file.damaged(f"the pointer {stray[0]:,} is out of range")
        return np.array(list(targets.values()), np.int64)[rows]

    def _section_rows(self, section: int, layout: str) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Give the rows of a section that is one table, with the offsets by which others point to them."""
        start, count, stride = self._file.unpack("QIH", self._file.section(section))
        for number, row in enumerate(self._file.table(layout, start, count, stride)):
            yield start + number * stride, row

    def _read_paths(self, section: int) -> dict[int, str]:
        return {offset: self._file.string(path) for offset, (path,) in self._section_rows(section, "8xQ")}

    def _read_functions(self) -> dict[int, _Function]:
        if not (rows := dict(self._section_rows(_FUNCTIONS, "QQQQI"))):
            return {}
        name_pointers, module_pointers, addresses, file_pointers, lines = zip(*rows.values(), strict=True)
        modules = self._follow(np.array(module_pointers, np.uint64), self._modules).tolist()
        files = self._follow(np.array(file_pointers, np.uint64), self._files).tolist()
        paths = list(self._string_ids)
        names = (
            self._string_ids[self._file.string(pointer) or _name_by_address(paths[module], address)]
            for pointer, module, address in zip(name_pointers, modules, addresses, strict=True)
        )
        return dict(zip(rows, map(_Function, names, modules, files, lines), strict=True))

    def _read_metrics(self) -> dict[str, MetricIds]:
        metrics = {}
        for name, id_of_scope, sum_ids in (
            self._draft_metric_rows() if self._is_draft else self._metric_rows()
        ):
            for scope in (_INCLUSIVE_SCOPE, _POINT_SCOPE):
                if scope in id_of_scope:
                    metrics[name] = MetricIds(id_of_scope[scope], scope == _INCLUSIVE_SCOPE, sum_ids)
                    break
        if len({ids.in_threads for ids in metrics.values()}) < len(metrics):
            raise self._file.damaged("two metrics have the same id")
        return metrics

    def _metric_rows(self) -> Iterator[tuple[str, dict[str, int], list[int]]]:
        """Give each metric's name, the id of each of its scopes, and the ids of its plain sums."""
        file = self._file
        start, count, stride, scope_stride, summary_stride = file.unpack("QIBBB", file.section(_METRICS))
        for name, scopes, summaries, scope_count, summary_count in file.table("QQQHH", start, count, stride):
            id_of_scope = {
                file.string_at_pointer(scope): number
                for scope, number in file.table("QH", scopes, scope_count, scope_stride)
            }
            sum_ids = [
                number
                for formula, combination, number in file.table(
                    "8xQBxH", summaries, summary_count, summary_stride
                )
                if combination == 0 and file.string(formula) == "$$"
            ]
            yield file.string(name), id_of_scope, sum_ids

    def _draft_metric_rows(self) -> Iterator[tuple[str, dict[str, int], list[int]]]:
        file = self._file
        start, count, stride, scope_stride = file.unpack("QIBB", file.section(_METRICS))
        for name, scope_count, scopes in file.table("QH6xQ", start, count, stride):
            rows = file.table("Q2xH", scopes, scope_count, scope_stride)
            yield file.string(name), {file.string(scope): number for scope, number in rows}, []


def _name_by_address(module: str, address: int) -> str:
    file_name = module[-_MAX_FILE_NAME_LENGTH:].rpartition("/")[2]
    return f"{file_name}+{address:#x}" if module else UNKNOWN_PROCEDURE
