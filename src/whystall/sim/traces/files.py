"""Streams a file that may be compressed."""

import gzip
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BufferedReader
from pathlib import Path

from whystall.errors import InputError

_BUFFER_BYTES = 1 << 16


@contextmanager
def streaming(path: Path) -> Iterator[BufferedIOBase]:
    try:
        with path.open("rb") as file, _decompressed(file) as stream:
            yield stream
    except EOFError:
        raise InputError(str(path), "the file is truncated: its compressed data ends too soon") from None
    except (lzma.LZMAError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(str(path), f"the compressed data is damaged ({error})") from None
    except OSError as error:
        raise InputError(str(path), str(error.strerror).lower()) from None


def _decompressed(file: BufferedReader) -> BufferedIOBase:
    # The decompressors' own line reading runs in Python, and is several times slower.
    if file.peek().startswith(b"\xfd7zXZ\x00"):
        return BufferedReader(lzma.LZMAFile(file), _BUFFER_BYTES)
    if file.peek().startswith(b"\x1f\x8b\x08"):
        return BufferedReader(gzip.GzipFile(fileobj=file), _BUFFER_BYTES)
    return file


def head(path: Path) -> bytes:
    with streaming(path) as stream:
        return stream.read(1 << 12).removeprefix(b"\xef\xbb\xbf").lstrip()
