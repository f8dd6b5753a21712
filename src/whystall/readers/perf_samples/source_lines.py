"""Looks up the source lines of a perf.data's addresses, in one batch for each module.

The process's memory map turns an address into an offset in its module's file, and the file's segments turn
that into an address of the debug information. Only the very file that was recorded gives the right lines.
"""

import math
import platform
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from whystall.profile import Frame
from whystall.readers.perf_samples.perf_data import build_id_cache, perf_prints_offsets
from whystall.readers.perf_samples.recording import Call, MemoryMap, Recording
from whystall.readers.perf_samples.script import PrintedFrame, Stack
from whystall.symbols.binaries import Binary, open_binary, symbolize
from whystall.symbols.names import UNKNOWN

_KERNEL, _KERNEL_PROCESS = "[kernel.kallsyms]", "-1"
_NOT_A_FILE = re.compile(r"[^/]|//anon|/(anon_hugepage|memfd:|dev/|SYSV)|/tmp/perf-\d+\.map")


class _Lookup(NamedTuple):
    """A frame, with what it takes to know which instruction it means."""

    frame: PrintedFrame
    process: str
    is_in_chain: bool
    is_return_address: bool


class _Module(NamedTuple):
    binary: Binary | None = None
    debug_file: Path | None = None
    """perf's cache may keep the debug information apart."""
    problem: str = ""
    has_wrong_names: bool = False
    """perf takes symbols from whatever file has the name, unless it has a build id to check."""


class SourceLines:
    def __init__(self, recording: Recording, unwound_events: Collection[str]) -> None:
        """The call chains of `unwound_events` have the addresses of calls. The others have returns."""
        self._recording, self._unwound_events = recording, unwound_events
        self._maps = {
            module: maps
            for module, maps in recording.maps.items()
            if not _NOT_A_FILE.match(module) and any(each.process != _KERNEL_PROCESS for each in maps)
        }
        self._maps_by_process = defaultdict[tuple[str, str], list[MemoryMap]](list)
        for module, maps in self._maps.items():
            for each in maps:
                self._maps_by_process[module, each.process].append(each)
        self.problems: dict[str, str] = {}
        """This says why a module has no lines."""
        self._calls = self._look_up_all()

    def calls(self, event: str, thread: int, stack: Stack) -> list[Call]:
        """Give the calls of one of the recording's stacks, innermost first."""
        return [self._calls[lookup] for lookup in self._lookups(event, thread, stack)]

    def user_instruction(self, event: str, thread: int, stack: Stack) -> tuple[str, int] | None:
        """Give the module and file offset at which the program stood. Code without a file has its address."""
        for lookup in self._lookups(event, thread, stack):
            frame = lookup.frame
            if not _is_in_kernel(frame):
                if frame.module not in self._maps:
                    return "", frame.address
                offset = self._file_offset(lookup)
                return None if offset is None else (frame.module, offset)
        return None

    def _lookups(self, event: str, thread: int, stack: Stack) -> Iterator[_Lookup]:
        process, has_returns = self._recording.threads[thread].process, event not in self._unwound_events
        was_interrupted = True
        for frame in stack.frames:
            yield _Lookup(frame, process, stack.is_chain, has_returns and not was_interrupted)
            # The first frame outside the kernel is where the program was stopped, not where a call returns.
            was_interrupted = _is_in_kernel(frame)

    def _look_up_all(self) -> dict[_Lookup, Call]:
        distinct: set[_Lookup] = set()
        for (event, thread), stacks in self._recording.stacks.items():
            for stack in stacks:
                distinct.update(self._lookups(event, thread, stack))
        by_module = defaultdict(list)
        for lookup in distinct:
            by_module[lookup.frame.module].append(lookup)
        self._has_offsets = self._chains_have_offsets(
            [lookup for lookup in distinct if lookup.is_in_chain and lookup.frame.module in self._maps]
        )
        calls: dict[_Lookup, Call] = {}
        for path, lookups in sorted(by_module.items()):
            module = self._find_module(path)
            if module.problem:
                self.problems[path] = module.problem
            calls |= self._look_up(module, lookups)
        return calls

    def _look_up(self, module: _Module, lookups: Sequence[_Lookup]) -> dict[_Lookup, Call]:
        if module.has_wrong_names:
            return {lookup: Call.as_printed(lookup.frame._replace(symbol=UNKNOWN)) for lookup in lookups}
        if not module.binary:
            return {lookup: Call.as_printed(lookup.frame) for lookup in lookups}
        addresses = {}
        for lookup in lookups:
            offset = self._file_offset(lookup)
            # The byte before a return address lies in the call.
            if (
                offset is not None
                and (address := module.binary.address(offset - lookup.is_return_address)) is not None
            ):
                addresses[lookup] = address
        frames = symbolize(module.debug_file or module.binary.path, set(addresses.values()))
        return {lookup: _with_lines(lookup, frames.get(addresses.get(lookup, -1), ())) for lookup in lookups}

    def _file_offset(self, lookup: _Lookup) -> int | None:
        return lookup.frame.address if lookup.is_in_chain and self._has_offsets else self._offset(lookup)

    def _offset(self, lookup: _Lookup) -> int | None:
        """Give None if the address was never mapped, or at different times to different places."""
        module, address = lookup.frame.module, lookup.frame.address
        # A forked process has no records of the maps that it inherited.
        for maps in (self._maps_by_process.get((module, lookup.process), []), self._maps[module]):
            if offsets := {address - m.start + m.offset for m in maps if 0 <= address - m.start < m.size}:
                return offsets.pop() if len(offsets) == 1 else None
        return None

    def _chains_have_offsets(self, lookups: Sequence[_Lookup]) -> bool:
        """perf has changed its mind about this, and vendors backport, so the addresses decide if they can."""
        votes = Counter[bool]()
        file_ranges = {module: {(m.offset, m.size) for m in maps} for module, maps in self._maps.items()}
        for lookup in lookups:
            address = lookup.frame.address
            is_offset = any(0 <= address - offset < size for offset, size in file_ranges[lookup.frame.module])
            if not is_offset or self._offset(lookup) is None:
                votes[is_offset] += 1
        return votes.most_common(1)[0][0] if votes else perf_prints_offsets(self._recording.file)

    def _find_module(self, path: str) -> _Module:
        if path not in self._maps:
            return _Module(has_wrong_names=path == _KERNEL and self._is_of_another_kernel())
        binary, build_id = open_binary(Path(path)), self._recording.build_ids.get(path)
        if build_id:
            if binary and binary.has_build_id(build_id):
                return _Module(binary)
            folder = self._cache / ".build-id" / build_id[:2] / build_id[2:]
            # The cache holds hard links, which change with a file that is overwritten.
            copy, debug = (_open_with_build_id(folder / name, build_id) for name in ("elf", "debug"))
            if copy:
                return _Module(copy, debug.path if debug else None)
        elif binary and self._is_unchanged(binary, self._maps[path]):
            return _Module(binary)
        if binary:
            return _Module(problem="changed since", has_wrong_names=not build_id)
        return _Module(problem="not found")

    def _is_of_another_kernel(self) -> bool:
        """With no build id to check, perf would take the names of the kernel that is running here."""
        recording = self._recording
        # A recording that was cut short has lost its header, and was most likely made here.
        release = recording.header.get("os release", platform.release() if recording.is_cut else "")
        return _KERNEL not in recording.build_ids and release != platform.release()

    def _is_unchanged(self, binary: Binary, maps: Sequence[MemoryMap]) -> bool:
        path = self._recording.file.path
        recorded_at = path.stat().st_mtime if path and path.is_file() else math.inf
        has_inode = all(binary.has_inode(each.inode, each.generation) for each in maps if each.inode)
        return has_inode and binary.path.stat().st_mtime <= recorded_at

    @cached_property
    def _cache(self) -> Path:
        return build_id_cache(self._recording.file)


def _is_in_kernel(frame: PrintedFrame) -> bool:
    return frame.module.startswith("[kernel") or frame.address >> 63 == 1


def _open_with_build_id(path: Path, build_id: str) -> Binary | None:
    binary = open_binary(path)
    return binary if binary and binary.has_build_id(build_id) else None


def _with_lines(lookup: _Lookup, frames: Sequence[Frame]) -> Call:
    printed = Call.as_printed(lookup.frame)
    # Without debug information, a symbolizer only guesses names.
    if not any(frame.line for frame in frames):
        return printed
    outer, *inlined = frames
    # Of a function's aliases, the user knows the one that perf shows. But a call that ends a function
    # returns to the start of the next.
    is_misnamed = lookup.frame.symbol == UNKNOWN or (lookup.is_return_address and lookup.frame.starts_symbol)
    name = outer.function if is_misnamed and outer.function else printed.frames[0].function
    inlined = [frame._replace(function=frame.function or UNKNOWN) for frame in inlined]
    return Call(printed.module, (outer._replace(function=name), *inlined))
