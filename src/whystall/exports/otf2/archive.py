"""Puts a trace's three parts in place, all or none: NAME.otf2, NAME.def and the folder NAME."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from whystall.errors import InputError
from whystall.exports.formats import parts_of_trace

CREATOR = "whystall export"
_END_OF_FILE = b"\2\1"
_LOCATION_FILE = re.compile(r"[0-9]+\.(evt|def)")


@contextmanager
def replacing_archive(anchor: Path) -> Iterator[Path]:
    """Gives the anchor file to write, in an empty folder."""
    parts = parts_of_trace(anchor)
    try:
        _check_is_ours(parts)
        with TemporaryDirectory(prefix=".whystall-", dir=anchor.parent) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            yield new / anchor.name
            if not all(_is_whole(file) for file in new.rglob("*") if file.is_file()):
                raise InputError(
                    str(anchor), "cannot write it: a file was cut short, so the disk may be full"
                )
            # The anchor goes first and comes last, so that none ever stands beside another trace's parts.
            moves = [(part, old / part.name) for part in parts if part.exists()]
            _move_all(moves + [(new / part.name, part) for part in reversed(parts)])
    except OSError as error:
        raise InputError(str(anchor), f"cannot write it: {str(error.strerror).lower()}") from None


def _check_is_ours(parts: Sequence[Path]) -> None:
    """Only an earlier export is replaced. A recorded trace cannot be made again."""
    anchor, definitions, folder = parts
    is_export = anchor.is_file() and b"\0%b\0" % CREATOR.encode() in anchor.read_bytes()
    inside = sorted(folder.iterdir()) if folder.is_dir() else []
    others = [part for part in parts if part.is_symlink() or (part.exists() and not is_export)]
    others += [definitions] * definitions.is_dir() + [folder] * folder.is_file()
    others += [file for file in inside if not (file.is_file() and _LOCATION_FILE.fullmatch(file.name))]
    if others:
        raise InputError(
            str(anchor),
            f"the trace would replace {others[0]}, which whystall did not write. Choose another name",
        )


def _is_whole(file: Path) -> bool:
    """The library prints a failed write, but does not always return it."""
    return file.read_bytes().removesuffix(b"\0" * (file.suffix == ".otf2")).endswith(_END_OF_FILE)


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    done = []
    try:
        for source, target in moves:
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise
