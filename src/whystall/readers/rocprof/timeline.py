"""rocprofv3's traces of calls, ranges and copies, which make a timeline together with its kernel trace."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from whystall.inputs import Input
from whystall.profile.span_builder import SpansBuilder
from whystall.profile.spans import MAX_TIME, NONE, Gpu, Label, SpanKind, copy_label
from whystall.readers.tables import SPREADSHEET_DIGITS, Row, column, line_with, stream_table
from whystall.readers.timelines import RECORD_AMD_KERNELS, kernel_label, last_number, range_label

REMEDIES = {
    "gpu": "If the program uses a GPU, record with `rocprofv3 --sys-trace`.",
    "causes": "Record with `--hip-trace` and `--memory-copy-trace` too.",
    "kernels": RECORD_AMD_KERNELS,
}
_COPY_KINDS = {
    "HOST_TO_DEVICE": SpanKind.COPY_TO_DEVICE,
    "DEVICE_TO_HOST": SpanKind.COPY_TO_HOST,
    "DEVICE_TO_DEVICE": SpanKind.COPY_ON_DEVICE,
}
_CALL_HEADER = line_with("domain", "function", "thread_id", "start_timestamp", "end_timestamp")
_COPY_HEADER = line_with("kind", "direction", "start_timestamp", "end_timestamp")
_KIND = re.compile("[A-Z]+_[A-Z_]+")
_REWRITTEN = re.compile(r"(?P<digits>[0-9]{1,3}([^0-9eE][0-9]{3}){1,6}|[0-9]{1,20})([.,]00?)?")
CALL_DOMAINS = ("HIP_RUNTIME_API", "RCCL_API")


class Launch(NamedTuple):
    """A row of the kernel trace."""

    kernel: str
    agent: str
    stream: str
    queue: str
    correlation: str
    start: int
    end: int


def has_calls_or_copies(file: Input) -> bool:
    head = file.head()
    return "end_timestamp" in head.lower() and bool(_CALL_HEADER.search(head) or _COPY_HEADER.search(head))


def copy_kind(direction: str, source: object, destination: object) -> SpanKind:
    kind = _COPY_KINDS.get(direction.upper().removeprefix("MEMORY_COPY_"), SpanKind.OTHER_COPY)
    return (
        SpanKind.COPY_BETWEEN_DEVICES if kind is SpanKind.COPY_ON_DEVICE and source != destination else kind
    )


class Host:
    """Adds the spans of one machine's processes, which share its GPUs and its clock."""

    def __init__(self, builder: SpansBuilder, labels: Mapping[str, str]) -> None:
        self._builder, self._labels = builder, labels
        self._gpus: dict[int, int] = {}
        self._devices: dict[str, str] = {}

    def add_process(
        self, launches: Sequence[Launch], traces: Sequence[Input], devices: Mapping[str, str]
    ) -> None:
        builder, process = self._builder, self._builder.process()
        self._devices |= devices
        label_of = cache(lambda name: builder.label(kernel_label(name)))
        lane_of = cache(lambda agent, stream: builder.stream(process, self._gpu(agent), stream))
        # Where streams were not recorded, the hardware's queues tell what can run side by side.
        has_streams = (
            len({each.stream for each in launches}) > 1 or len({each.queue for each in launches}) == 1
        )
        for kernel, agent, stream, queue, correlation, start, end in launches:
            lane = lane_of(agent, _plain(stream or "0") if has_streams else queue)
            if 0 < start <= end < MAX_TIME:
                builder.add(lane, label_of(kernel), start, end, _correlation(correlation))
            else:
                builder.impossible += 1
        for file in traces:
            if _CALL_HEADER.search(file.head()):
                self._add_calls(file, process)
            else:
                self._add_copies(file, process)

    def _add_calls(self, file: Input, process: int) -> None:
        builder = self._builder
        call_label = cache(lambda name: builder.label(Label(SpanKind.CALL, name)))
        marker_label = cache(lambda text: builder.label(range_label(text)))
        for start, end, correlation, (domain, name, thread) in _rows(
            file, _CALL_HEADER, "domain", "function", "thread_id"
        ):
            lane = builder.thread(process, _plain(thread))
            if domain.startswith(CALL_DOMAINS):
                builder.add(lane, call_label(name), start, end, correlation)
            elif domain.startswith("MARKER_CORE") and end != start:  # A mark has no length.
                builder.add(lane, marker_label(name), start, end)

    def _add_copies(self, file: Input, process: int) -> None:
        builder = self._builder
        columns = ("direction", "source_agent_id", "destination_agent_id", "stream_id")
        for start, end, correlation, (direction, source, destination, stream) in _rows(
            file, _COPY_HEADER, *columns
        ):
            if "HOST_TO_HOST" not in direction.upper():
                kind = copy_kind(direction, source, destination)
                if not (agent := destination if kind is SpanKind.COPY_TO_DEVICE else source):
                    raise file.error("a copy lacks its Source_Agent_Id or Destination_Agent_Id")
                gpu = self._gpu(agent)
                lane = builder.stream(process, gpu, _plain(stream) or "of copies")
                builder.add(lane, builder.label(copy_label(kind)), start, end, correlation)

    def _gpu(self, agent: str) -> int:
        """A GPU has the number of its agent, which counts the CPUs too."""
        number = last_number(_plain(agent))
        if number not in self._gpus:
            self._gpus[number] = self._builder.gpu(
                Gpu(number, self._devices.get(str(number)), labels=self._labels)
            )
        return self._gpus[number]


def _rows(file: Input, header: re.Pattern[str], *wanted: str) -> Iterator[tuple[int, int, int, list[str]]]:
    """Yield each row's start, end and correlation id, and the wanted cells."""
    _, rows = stream_table(file, header)
    first = Row(*next(rows))
    names, width = first.names(), first.width
    start, end, correlation, *others = (
        column(names, name) for name in ("start_timestamp", "end_timestamp", "correlation_id", *wanted)
    )
    kind = column(names, "domain", "kind")
    for row in (Row(line, cells) for line, cells in rows):
        # Other rows are empty, or are the program's output.
        if not _KIND.fullmatch(row.get(kind)):
            continue
        row.require_width(file, width)
        started, ended = (min(timestamp(file, row, index), 4 * MAX_TIME) for index in (start, end))
        yield started, ended, _correlation(row.get(correlation)), [row.get(index) for index in others]


def timestamp(file: Input, row: Row, index: int | None) -> int:
    if not re.fullmatch("[0-9]{1,20}", text := _plain(row.get(index))):
        problem = f"line {row.line}: '{text}' is not a whole number of nanoseconds"
        raise file.error(f"{problem}. A spreadsheet rounds them, so give the file that rocprofv3 wrote")
    return int(text)


def _correlation(text: str) -> int:
    return (int(text) or NONE) if re.fullmatch("[0-9]{1,18}", text := _plain(text)) else NONE


def _plain(cell: str) -> str:
    """Undo a spreadsheet's way of writing a whole number, unless it had too many digits to keep them."""
    if cell.isdigit() or not (found := _REWRITTEN.fullmatch(cell)):
        return cell
    digits = re.sub("[^0-9]", "", found["digits"])
    return digits if len(digits) <= SPREADSHEET_DIGITS else cell
