"""Writes a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from whystall.errors import InputError


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """What is written takes the file's place only if no exception is raised."""
    target = file.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    # A device or a pipe cannot be replaced.
    is_special = file.exists() and not file.is_file()
    try:
        with (file if is_special else partial).open("wb") as opened:
            yield opened
        if not is_special:
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(str(file), f"cannot write it: {str(error.strerror).lower()}") from None
    finally:
        if partial.exists():
            partial.unlink()
