"""What /proc says about the recorded program's processes and threads. Any of them may end at any time."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# These are positions among the fields of `stat` that follow the command's name.
_STATE, _PARENT, _MINOR_FAULTS, _LAST_CPU = 0, 1, 7, 36
_ARGUMENTS_START, _ARGUMENTS_END = 45, 46
_KIB = 1024
_NO_FILE = re.compile(r"[^/]|/(anon_hugepage|memfd:|dev/|SYSV)")


class Thread(NamedTuple):
    process: int
    id: int

    def read(self, name: str) -> str:
        return _read(f"/proc/{self.process}/task/{self.id}/{name}")

    def status(self) -> dict[str, str]:
        return dict(re.findall(r"^(\w+):\s*(.*)$", self.read("status"), re.MULTILINE))

    def activity(self) -> tuple[bool, int]:
        """Tell whether it runs or waits only for a CPU, and how many page faults it has had."""
        fields = _stat_fields(self.read("stat"))
        return (fields[_STATE] == "R", int(fields[_MINOR_FAULTS])) if fields else (False, 0)

    def is_new(self) -> bool:
        """Tell whether it has yet to get its first CPU time."""
        return self.read("schedstat").startswith("0 ")

    def has_ended(self) -> bool:
        return not Path(f"/proc/{self.process}/task/{self.id}").exists()

    def cpu_seconds(self) -> float:
        """Give 0 if it has ended, or the kernel keeps no statistics of its scheduler."""
        return int(self.read("schedstat").partition(" ")[0] or 0) / 1e9

    def last_cpu(self) -> int:
        fields = _stat_fields(self.read("stat"))
        return int(fields[_LAST_CPU]) if fields else 0


class CodeMap(NamedTuple):
    start: int
    end: int
    offset: int
    module: str


def has_signal(status: dict[str, str], field: str, number: int) -> bool:
    """Look a signal up in one of the masks of a thread's status, such as `SigBlk`."""
    return bool(int(status.get(field, "0"), 16) >> (number - 1) & 1)


def threads_of(process: int) -> list[Thread]:
    with suppress(OSError):
        return [Thread(process, int(task.name)) for task in Path(f"/proc/{process}/task").iterdir()]
    return []


def descendants(root: int) -> Iterator[tuple[int, list[Thread]]]:
    """Yield a process and all under it, each with its threads."""
    # Some kernels are built without the lists of children.
    parents = None if Path("/proc/thread-self/children").exists() else _all_parents()
    waiting = [root]
    while waiting:
        process = waiting.pop()
        threads = threads_of(process)
        yield process, threads
        if parents is None:
            waiting += [int(child) for thread in threads for child in thread.read("children").split()]
        else:
            waiting += [child for child, parent in parents.items() if parent == process]


def _all_parents() -> dict[int, int]:
    stats = {
        int(folder.name): _stat_fields(_read(f"{folder}/stat")) for folder in Path("/proc").glob("[0-9]*")
    }
    return {process: int(fields[_PARENT]) for process, fields in stats.items() if fields}


def is_perfs_waiting_child(process: int) -> bool:
    """It has perf's name at first, and then this one until it starts the program."""
    return _read(f"/proc/{process}/comm") in ("perf\n", "perf-exec\n")


def cpu_seconds(process: int) -> float | None:
    # This is the clock that `clock_getcpuclockid` gives, which Python does not wrap.
    with suppress(OSError):
        return time.clock_gettime(~process << 3 | 2)
    return None


def page_faults(process: int) -> int:
    fields = _stat_fields(_read(f"/proc/{process}/stat"))
    return int(fields[_MINOR_FAULTS]) if fields else 0


def own_arguments() -> tuple[int, int]:
    """Give the addresses between which this process has the command line that `ps` shows."""
    fields = _stat_fields(_read("/proc/self/stat"))
    if len(fields) <= _ARGUMENTS_END or not 0 < int(fields[_ARGUMENTS_START]) < int(fields[_ARGUMENTS_END]):
        raise OSError("the kernel does not say where the arguments are")
    return int(fields[_ARGUMENTS_START]), int(fields[_ARGUMENTS_END])


def peak_bytes(process: int) -> int:
    return _sizes(_read(f"/proc/{process}/status")).get("VmHWM", 0)


def huge_page_share(process: int) -> float | None:
    """The kernel walks all the page tables for this, so ask seldom."""
    sizes = _sizes(_read(f"/proc/{process}/smaps_rollup"))
    reserved = sizes.get("Private_Hugetlb", 0)
    total = sizes.get("Anonymous", 0) + reserved
    return (sizes.get("AnonHugePages", 0) + reserved) / total if total else None


def usable_cpus(threads: Iterable[Thread]) -> int:
    cpus: set[int] = set()
    for thread in threads:
        with suppress(OSError):
            cpus |= os.sched_getaffinity(thread.id)
    return len(cpus)


def code_maps(thread: Thread) -> list[CodeMap]:
    """List the executable parts of files. The path of one that was deleted is spelt as perf spells it."""
    found = re.findall(r"^(\w+)-(\w+) ..x. (\w+) \S+ \d+ +(.+)$", thread.read("maps"), re.MULTILINE)
    return [
        CodeMap(int(start, 16), int(end, 16), int(offset, 16), module)
        for start, end, offset, module in found
        if not _NO_FILE.match(module)
    ]


def _sizes(text: str) -> dict[str, int]:
    return {name: int(size) * _KIB for name, size in re.findall(r"^(\w+):\s+(\d+) kB", text, re.MULTILINE)}


def _stat_fields(stat: str) -> list[str]:
    return stat.rpartition(")")[2].split()


def _read(path: str) -> str:
    try:
        return Path(path).read_bytes().decode(errors="replace")
    except OSError:
        return ""
