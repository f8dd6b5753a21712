"""Loads YAML that someone else wrote."""

from typing import Any

import yaml

from whystall.limits import Allowance

_LOADER: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_DEEPEST, _LONGEST_WORD = 100, 10_000
_CHARACTERS_ALWAYS_ALLOWED, _CHARACTERS_FOR_EACH_BYTE = 1 << 18, 16


def load(data: bytes) -> Any:
    """Raises YAMLError or ValueError."""
    _check_size(data)
    return yaml.load(data, _LOADER)


def _check_size(data: bytes) -> None:
    """Aliases let a small file stand for an enormous one, and deep nesting overflows libyaml's stack."""
    most = _CHARACTERS_ALWAYS_ALLOWED + _CHARACTERS_FOR_EACH_BYTE * len(data)
    characters = Allowance(most, "text through aliases", ValueError)
    total, opened, sizes = 0, list[tuple[str | None, int]](), dict[str | None, int]()
    for event in yaml.parse(data, _LOADER):
        size = 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            if len(opened) > _DEEPEST:
                raise ValueError(f"it is nested deeper than the limit of {_DEEPEST} levels")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.ScalarEvent):
            # Reading a number takes time in proportion to the square of its length.
            if len(event.value) > _LONGEST_WORD:
                raise ValueError(f"a value is longer than the limit of {_LONGEST_WORD:,} characters")
            size = sizes[event.anchor] = 1 + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes:
                raise ValueError(f"the alias '{event.anchor}' is undefined, or lies within its own anchor")
            size = sizes[event.anchor]
        characters.spend(size)
        total += size
