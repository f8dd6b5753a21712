"""What is known about hardware, as TOML files, and their loaders."""

import re
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, TypeVar

import msgspec

_Document = TypeVar("_Document")


class Table(msgspec.Struct, forbid_unknown_fields=True):
    """A table in one of our files. A misspelt key is an error, not a default."""


def decode(file: Traversable, kind: type[_Document]) -> _Document:
    """Reads one of the package's TOML files. Formulas and templates are written as strings."""
    return msgspec.toml.decode(file.read_bytes(), type=kind, dec_hook=_from_text)


def files_in(folder: str) -> dict[str, Traversable]:
    """The TOML files in one of this package's folders, in order, by their names without the suffix."""
    path = files(__package__).joinpath(*folder.split("/"))
    found = sorted(path.iterdir() if path.is_dir() else (), key=lambda file: file.name.removesuffix(".toml"))
    return {file.name.removesuffix(".toml"): file for file in found if file.name.endswith(".toml")}


def plain(name: str) -> str:
    """A name that a user typed, without its letter case, dashes and blanks."""
    return re.sub(r"[-_\s]", "", name.lower())


def _from_text(kind: type, text: Any) -> Any:
    return kind(text)
