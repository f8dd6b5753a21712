"""Checks a caller's arguments, as the command line does its options."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar, cast

from whystall.errors import ChoiceError, WhystallError
from whystall.profile import Profile

_Item = TypeVar("_Item")


def check_profiles(*profiles: object) -> None:
    for profile in profiles:
        if not isinstance(profile, Profile):
            raise TypeError(f"a Profile is needed, as from whystall.read, and not {type(profile).__name__}")


def check_choice(name: str, given: str, choices: Collection[str]) -> None:
    if given not in choices:
        raise ChoiceError(f"{name} cannot be {given!r}", choices)


def check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 0:
            raise WhystallError(f"{name} cannot be negative")


def listed(name: str, given: Iterable[_Item]) -> list[_Item]:
    """One string or path is a list of one, not of its letters. A mapping would lose its values."""
    if isinstance(given, Mapping):
        raise TypeError(f"{name} is a list, and not a mapping")
    return [cast("_Item", given)] if isinstance(given, str | os.PathLike) else list(given)
