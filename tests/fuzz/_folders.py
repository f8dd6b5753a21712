"""What the targets of formats with several files, or with formulas of their own, share."""

import io
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

import whystall
from tests.fuzz import use
from whystall.profile import saved

_NEXT_FILE = b"\n--next file--\n"


def joined(write, names):
    """The files that `write` puts in a folder, as one input."""
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        return _NEXT_FILE.join(Path(folder, name).read_bytes() for name in names)


def use_files(data, names):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in zip(names, data.split(_NEXT_FILE), strict=False):
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        use(Path(folder, names[0]))
        _use_the_rest(whystall.read(Path(folder, names[0])))


def _use_the_rest(profile):
    """Values and formulas are read only when they are asked for, and saving asks for every value."""
    for name in islice(profile.derived, 2):
        with suppress(whystall.WhystallError):
            str(whystall.view(profile, metric=name, limit=5))
    saved.write(profile, io.BytesIO())
