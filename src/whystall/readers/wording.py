"""Phrases for the warnings of readers."""

from collections.abc import Iterable

_MOST_NAMED = 4


def listed(items: Iterable[str]) -> str:
    shown = list(dict.fromkeys(items))
    if len(shown) > _MOST_NAMED:
        shown[_MOST_NAMED - 1 :] = [f"and {len(shown) - _MOST_NAMED + 1:,} more"]
    return ", ".join(shown)
