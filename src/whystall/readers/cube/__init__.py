"""Cube 4 profiles, as Score-P and Scalasca write them: a tar archive of `anchor.xml` and tables of values.

pycubexr knows the tar headers and the types of values. Its `CubexParser` is not used: it takes only a
path, refuses derived metrics, dense indexes and several roots, and sets no limits.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from whystall.inputs import Input, open_input
from whystall.profile import Profile
from whystall.readers.run_files import not_one_run, only_one

FORMATS = "Score-P's Cube profiles"
COMPANIONS: tuple[str, ...] = (".cubex",)

_TAR_MAGIC, _TAR_MAGIC_AT, _TAR_BLOCK = b"ustar", 257, 512
_FIRST_MEMBER = re.compile(rb"([0-9]+\.(data|index)|remapping\.spec)\0")
# Scalasca adds other profiles to the folder, which it makes of this one.
_MEASURED = "profile.cubex"


def recognizes(file: Input) -> bool:
    if file.is_folder and file.path:
        return bool(_profiles_in(file.path))
    # The anchor comes last, so a truncated file is known only by its start.
    return _is_in_header(file, 0) and (
        bool(_FIRST_MEMBER.match(file.data)) or _is_in_header(file, file.data.rfind(b"anchor.xml\0"))
    )


def read(files: Sequence[Input]) -> Profile:
    """A profile is given by itself, or by the experiment's folder."""
    from whystall.readers.cube.assemble import assemble

    file, *others = map(_profile, files)
    for other in others:
        if not (file.path and other.path and other.path.samefile(file.path)):
            raise not_one_run(other, f"it is another profile than {file.name}")
    return assemble(file)


def _is_in_header(file: Input, position: int) -> bool:
    at = position - position % _TAR_BLOCK + _TAR_MAGIC_AT
    return position >= 0 and file.data[at : at + len(_TAR_MAGIC)] == _TAR_MAGIC


def _profile(file: Input) -> Input:
    if not (file.is_folder and file.path):
        return file
    found = _profiles_in(file.path)
    measured = [path for path in found if path.name == _MEASURED]
    return open_input(only_one(file, measured or found, "profiles"))


def _profiles_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.cubex*") if path.is_file())
