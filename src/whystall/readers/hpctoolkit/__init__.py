"""Reads HPCToolkit's databases.

`version4` and `experiment_xml` each read one format into a `Database`, and `database` makes a Profile of it.

Both formats take a context's exclusive value as its inclusive value less its children's. HPCToolkit's own
exclusive values cannot be used: those of `point` scope often lie on contexts that the tree does not list,
and the others count a line's cost in its loop and its function too.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from whystall.errors import InputError
from whystall.inputs import Input, open_input
from whystall.profile import Profile
from whystall.readers.run_files import not_one_run

FORMATS = "HPCToolkit databases"

_VERSION_4_MAGIC, _METRIC_DB_MAGIC = b"HPCTOOLKIT", b"HPCPROF-metricdb"
_XML_ROOT = re.compile(rb"<(!DOCTYPE )?HPCToolkitExperiment")
_XML_HEAD_BYTES = 4096
_COMPRESSION_SUFFIXES = ("", ".gz", ".xz", ".zst")


def recognizes(file: Input) -> bool:
    if file.is_folder:
        return is_database(_folder(file))
    return _is_binary(file) or bool(_XML_ROOT.search(file.data[:_XML_HEAD_BYTES]))


def read(files: Sequence[Input]) -> Profile:
    """Read the database that is given by its folder, or by any of its files."""
    from whystall.readers.hpctoolkit import database

    file, folder = files[0], _folder(files[0])
    for other in files[1:]:
        if _folder(other).resolve() != folder.resolve():
            raise not_one_run(other, f"it is another database than {file.name}")
    if file.starts_with(_VERSION_4_MAGIC) or (file.is_folder and find_member(folder, "meta.db")):
        from whystall.readers.hpctoolkit import version4

        return database.build_profile(version4.read(folder))
    from whystall.readers.hpctoolkit import experiment_xml

    if file.is_folder or _is_binary(file):
        file = open_member(folder, "experiment.xml")
    return database.build_profile(experiment_xml.read(file))


def is_database(folder: Path) -> bool:
    return any(find_member(folder, name) for name in ("meta.db", "experiment.xml"))


def find_member(folder: Path, name: str) -> Path | None:
    """Find one of a database's files, which may have been compressed one by one.

    Only a regular file counts, since a pipe or a link to a device might never end.
    """
    return next(filter(Path.is_file, (folder / f"{name}{suffix}" for suffix in _COMPRESSION_SUFFIXES)), None)


def open_member(folder: Path, name: str) -> Input:
    if not (path := find_member(folder, name)):
        raise InputError(str(folder / name), "no such file")
    return open_input(path)


def _is_binary(file: Input) -> bool:
    return file.starts_with(_VERSION_4_MAGIC) or file.starts_with(_METRIC_DB_MAGIC)


def _folder(file: Input) -> Path:
    if file.path is None:
        if _is_binary(file):
            raise file.error("it is one file of a database. Give the database's folder")
        return Path()
    return file.path if file.is_folder else file.path.parent
