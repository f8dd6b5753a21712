"""The framing of an Nsight Compute report: a file header, then blocks of sources and results."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from whystall.inputs import Input
from whystall.readers.ncu import messages

_MAGIC_SIZE = _LENGTH_SIZE = 4


class _Span(NamedTuple):
    start: int
    end: int


class Container:
    """Walks all the framing at once, because a result may use strings and sources of later blocks."""

    def __init__(self, file: Input) -> None:
        self._file = file
        self.strings: list[str] = []
        self.ranges = 0
        """How many results cover a range of launches. Those are not read."""
        self._sources: list[_Span] = []
        self._results: list[_Span] = []
        position = self._span(_MAGIC_SIZE).end
        while position < len(file.data):
            position = self._walk_block(position)

    def sources(self) -> Iterator[Any]:
        return (self._parse(messages.Source, span) for span in self._sources)

    def results(self) -> Iterator[Any]:
        return (self._parse(messages.Result, span) for span in self._results)

    def _walk_block(self, position: int) -> int:
        span = self._span(position)
        header = self._parse(messages.BlockHeader, span)
        position, end = span.end, self._within_file(span.end + header.size)
        self.strings += map(messages.text, header.table.strings)
        self.ranges += header.ranges
        for spans, count in ((self._sources, header.sources), (self._results, header.results)):
            for _ in range(count):
                spans.append(self._span(position))
                position = spans[-1].end
                if position > end:
                    raise self._file.error(f"the report is damaged: the block at byte {span.start} overflows")
        return end

    def _span(self, position: int) -> _Span:
        start = self._within_file(position + _LENGTH_SIZE)
        length = int.from_bytes(self._file.data[position:start], "little")
        return _Span(start, self._within_file(start + length))

    def _within_file(self, end: int) -> int:
        if end > (size := len(self._file.data)):
            raise self._file.error(
                f"the report is truncated: it has {size:,} bytes, and needs {end:,} or more"
            )
        return end

    def _parse(self, message: Any, span: _Span) -> Any:
        try:
            return message.FromString(self._file.data[span.start : span.end])
        except DecodeError:
            raise self._file.error(f"the report is damaged at byte {span.start:,}") from None
