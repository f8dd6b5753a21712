"""HPCToolkit's databases: version 4, and the experiment.xml of earlier ones.

Their own exclusive values cannot be used: those of `point` scope often lie on contexts that the tree
does not list, and the others count a line's cost in its loop and its function too.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from whystall.inputs import Input
from whystall.profile import Profile
from whystall.readers.hpctoolkit.members import find_member, is_database, open_member
from whystall.readers.run_files import not_one_run

FORMATS = "HPCToolkit databases"
COMPANIONS: tuple[str, ...] = (".db", ".xml", ".metric-db", ".gz", ".xz", ".zst")

_XML = re.compile(rb"<(!DOCTYPE )?HPCToolkitExperiment|\AHPCPROF-metricdb")
_XML_HEAD_BYTES = 4096


def recognizes(file: Input) -> bool:
    if file.is_folder:
        return is_database(_folder(file))
    return file.starts_with(b"HPCTOOLKIT") or bool(_XML.search(file.data[:_XML_HEAD_BYTES]))


def read(files: Sequence[Input]) -> Profile:
    """A database is given by its folder, or by any of its files."""
    from whystall.readers.hpctoolkit import assemble, v4, xml_database

    file = files[0]
    for other in files[1:]:
        if _folder(other).resolve() != _folder(file).resolve():
            raise not_one_run(other, f"it is another database than {file.name}")
    folder = _folder(file)
    if file.starts_with(b"HPCTOOLKIT") or (file.is_folder and find_member(folder, "meta.db")):
        return assemble.assemble(v4.read(folder))
    is_xml = not file.is_folder and not file.starts_with(b"HPCPROF")
    return assemble.assemble(xml_database.read(file if is_xml else open_member(folder, "experiment.xml")))


def _folder(file: Input) -> Path:
    if file.path is None:
        if file.starts_with(b"HPC"):
            raise file.error("it is one file of a database. Give the database's folder")
        return Path()
    return file.path if file.is_folder else file.path.parent
