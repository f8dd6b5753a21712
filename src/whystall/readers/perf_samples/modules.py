"""Finds the very files that were recorded. Any other would give wrong lines."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from whystall.readers.perf_samples.notes import Mapping
from whystall.symbols.binaries import Binary, open_binary


class Module(NamedTuple):
    binary: Binary | None
    debug_file: Path | None = None
    """Where perf's cache has its debug information apart."""
    problem: str = ""
    has_wrong_names: bool = False
    """perf takes symbols from whatever file has the name, unless it has a build id to check."""


def find_module(
    path: str, build_id: str | None, mappings: list[Mapping], recorded_at: float, cache: Callable[[], Path]
) -> Module:
    """`recorded_at` is a time at which the recording was over."""
    binary = open_binary(Path(path))
    if build_id:
        if binary and binary.has_build_id(build_id):
            return Module(binary)
        folder = cache() / ".build-id" / build_id[:2] / build_id[2:]
        # The cache holds hard links, which change with a file that is overwritten.
        copy, debug = (_with_id(folder / name, build_id) for name in ("elf", "debug"))
        if copy:
            return Module(copy, debug.path if debug else None)
    elif binary:
        is_same = all(binary.has_inode(m.inode, m.generation) for m in mappings if m.inode)
        if is_same and binary.path.stat().st_mtime <= recorded_at:
            return Module(binary)
    if binary:
        return Module(None, problem="changed since", has_wrong_names=not build_id)
    return Module(None, problem="not found")


def _with_id(path: Path, build_id: str) -> Binary | None:
    binary = open_binary(path)
    return binary if binary and binary.has_build_id(build_id) else None
