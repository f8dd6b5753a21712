"""OTF2 traces, as Score-P writes them.

The makers' C library reads them. It prints its errors, and crashes on some damaged traces, so it runs in a
process of its own: `worker` replays each location's events and hands back a saved profile.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from whystall.errors import InputError
from whystall.inputs import Input, open_stream
from whystall.profile import Profile
from whystall.readers.run_files import not_one_run, only_one

FORMATS = "OTF2 traces"
COMPANIONS: tuple[str, ...] = (".otf2", ".def")

_MAGIC, _MAGIC_AT = b"OTF2\0", slice(2, 7)


def recognizes(file: Input) -> bool:
    return bool(_anchors_in(file.path)) if file.is_folder and file.path else file.data[_MAGIC_AT] == _MAGIC


def read(files: Sequence[Input]) -> Profile:
    """A trace is given by its anchor file, or by the folder that holds it."""
    from whystall.readers.otf2.isolation import read_in_worker

    file, anchor = files[0], _anchor(files[0])
    for other in files[1:]:
        if not _anchor(other).samefile(anchor):
            raise not_one_run(other, f"it is another trace than {file.name}")
    return read_in_worker(anchor, file.name)


def _anchor(file: Input) -> Path:
    if file.is_folder and file.path:
        return only_one(file, _anchors_in(file.path), "traces")
    # The library finds the other files by the anchor's name.
    if not file.path or file.path.suffix != ".otf2":
        raise file.error("it is a trace's anchor file, which must be NAME.otf2, beside NAME.def and NAME/")
    return file.path


def _anchors_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.otf2") if path.is_file() and _is_anchor(path))


def _is_anchor(path: Path) -> bool:
    with suppress(InputError), open_stream(path) as file:
        return file.read(_MAGIC_AT.stop)[_MAGIC_AT] == _MAGIC
    return False
