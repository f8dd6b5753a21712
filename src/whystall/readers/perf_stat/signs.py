"""How the output of perf stat is told from other text, and why it may hold no counts."""

import re
from collections.abc import Iterator

from whystall.inputs import Input
from whystall.readers.perf_stat.lines import lines_of
from whystall.readers.perf_stat.rows import Row, is_common_event

TITLE = "Performance counter stats for "

_SAMPLE, _AROUND_A_CLUE = 1 << 16, 1 << 11
# Nearly every report has one of these in a row or a header.
_CLUES = (TITLE, "-clock", "cycles", "instructions", "etiring", "tma_", "counter-value", "time elapsed")
_NCU = ("==PROF==", "Kernel Name", "Metric Name", "Warp Stall Sampling")
_HEADERS = re.compile(
    rf"{TITLE}(?:process id |thread id )?['\u2018](?:(?!{TITLE}).)*?:|#\s+time\s.{{0,60}}\scounts\s"
    r"|\A\s*+# started on \w{3} \w{3} [ \d]\d [\d:]{8} \d{4}\n"
)
_FAILURES = {
    r"perf_event_paranoid setting is|Consider (?:adjusting|tweaking) /proc/sys/kernel/perf_event_paranoid": (
        "perf was denied the counters. Run it as root, or run `sysctl kernel.perf_event_paranoid=1` "
        "(0 for `perf stat -a`)"
    ),
    r"event syntax error: ('.{0,400}')": (
        "perf does not know the event {}. `perf list` names those that it knows"
    ),
    r"Cannot find metric or group `(.{0,400})'": (
        "perf has no metric or group '{}' for this CPU. `perf list metricgroup` names those that it has"
    ),
    r"The (\S{1,400}) event is not supported": "the event {} is not supported on that machine",
    r"System does not support topdown|Topdown requested but the topdown metric groups aren't present": (
        "perf has no top-down events for that CPU. A virtual machine often hides them"
    ),
    r"top down event configuration requires (.{0,400})": "for --topdown perf needs {}",
    r"Workload failed: (.{0,400})": "perf could not start the program: {}",
    r"WARNING: perf not found for kernel (\S{1,400})": "perf is not installed for the kernel {}",
}


def recognizes(file: Input) -> bool:
    head = file.head()
    if "\0" in head[:1024] or any(word in head[:_SAMPLE] for word in _NCU):
        return False
    return any(map(_is_perfs, _excerpts(file)))


def _excerpts(file: Input) -> Iterator[str]:
    """The program's own output may lie all around perf's, and be too long to parse."""
    head = file.head()
    if len(head) <= 2 * _SAMPLE:
        yield head
        return
    yield head[:_SAMPLE]
    yield head[-_SAMPLE:]
    # The head may end long before the file does.
    yield file.data[-_SAMPLE:].decode(errors="replace")
    for at in sorted({at for clue in _CLUES for at in (head.find(clue), head.rfind(clue)) if at >= _SAMPLE}):
        yield _whole_lines(head[at - _AROUND_A_CLUE : at + _AROUND_A_CLUE])


def _whole_lines(text: str) -> str:
    return text[text.find("\n") + 1 : text.rfind("\n") + 1]


def _is_perfs(text: str) -> bool:
    if _HEADERS.search(text) or failure(text):
        return True
    # Its patterns take long to compile, and most other formats are ruled out before.
    from whystall.readers.perf_stat.layouts import Layouts

    layouts = Layouts()
    return any(_is_telling(*layouts.parse(line)) for _, line in lines_of(text))


def _is_telling(layout: str, row: Row | None) -> bool:
    if not row or row.is_doubtful:
        return False
    has_all_fields = layout != "text" and row.event and re.fullmatch(r"\d+[.,]\d\d", row.running)
    return bool(row.printed or has_all_fields or is_common_event(row.event))


def failure(text: str) -> str | None:
    """What perf complained of, and the remedy."""
    for pattern, cause in _FAILURES.items():
        if found := re.search(pattern, text):
            line = text.count("\n", 0, found.start()) + 1
            return f"line {line}: {cause.format(*found.groups())}"
    return None
