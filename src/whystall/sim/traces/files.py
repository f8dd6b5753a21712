"""Streams a file that may be compressed."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, BytesIO
from itertools import chain
from pathlib import Path

from whystall import limits
from whystall.errors import InputError
from whystall.inputs import open_stream

_BLOCK_BYTES = 1 << 16


@contextmanager
def streaming(path: Path) -> Iterator[Iterator[bytes]]:
    """Its lines, with their ends."""
    with open_stream(path) as stream:
        yield chain.from_iterable(_blocks_of_lines(path, stream))


def _blocks_of_lines(path: Path, stream: BufferedReader) -> Iterator[BytesIO]:
    while block := stream.read(_BLOCK_BYTES):
        rest = stream.readline(limits.LINE_LENGTH)
        if len(rest) == limits.LINE_LENGTH:
            raise InputError(
                str(path), f"a line is longer than the limit of {limits.LINE_LENGTH:,} characters"
            )
        yield BytesIO(block + rest)


def head(path: Path) -> bytes:
    with open_stream(path) as stream:
        return stream.read(1 << 12).removeprefix(b"\xef\xbb\xbf").lstrip()
