"""Finds a database's files, which may have been compressed one by one."""

from pathlib import Path

from whystall.errors import InputError
from whystall.inputs import Input, open_input

_SUFFIXES = ("", ".gz", ".xz", ".zst")


def find_member(folder: Path, name: str) -> Path | None:
    """Only a regular file, since a pipe or a link to a device might never end."""
    return next(filter(Path.is_file, (folder / f"{name}{suffix}" for suffix in _SUFFIXES)), None)


def is_database(folder: Path) -> bool:
    return any(find_member(folder, name) for name in ("meta.db", "experiment.xml"))


def open_member(folder: Path, name: str) -> Input:
    if not (path := find_member(folder, name)):
        raise InputError(str(folder / name), "no such file")
    return open_input(path)


def thread_files(folder: Path) -> list[Path]:
    """Each .metric-db once, though a compressed copy lies beside it."""
    names = {path.name.rpartition(".metric-db")[0] for path in folder.glob("*.metric-db*")}
    return [path for name in sorted(names) if (path := find_member(folder, f"{name}.metric-db"))]
