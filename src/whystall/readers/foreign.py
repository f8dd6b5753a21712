"""What to say about a file that we know but cannot read."""

import re
import tomllib
from importlib.resources import files

from whystall.inputs import Input

_SEARCHED_CHARACTERS = 1 << 20


def refusal(file: Input) -> str | None:
    if file.is_folder:
        is_raw = file.path and any(file.path.glob("*.hpcrun"))
        return _refusal_of("HPCRUN-profile") if is_raw else None
    # As Latin-1, a binary file's signature keeps its bytes.
    start = file.data[:1024].decode("latin-1")
    return _refusal_of(start if "\0" in start else "") or _refusal_of(file.head()[:_SEARCHED_CHARACTERS])


def _refusal_of(head: str) -> str | None:
    known = tomllib.loads(files(__package__).joinpath("foreign.toml").read_text("utf-8"))["file"]
    flags = re.IGNORECASE | re.MULTILINE
    return next((each["cause"] for each in known if head and re.search(each["sign"], head, flags)), None)
