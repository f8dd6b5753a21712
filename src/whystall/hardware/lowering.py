"""Which machine instructions a PTX instruction becomes."""

import re
from functools import cache, lru_cache
from importlib.resources import files

from whystall.hardware import Table, decode


class _Lowering(Table):
    recipes: list[tuple[str, str]]
    fusions: list[tuple[str, str, str]]


@lru_cache(maxsize=1 << 16)
def recipe(text: str) -> list[str]:
    """`text` is without its predicate."""
    return next(opcodes.split() for pattern, opcodes in _lowering().recipes if re.match(pattern, text))


def fused(producer: str, consumer: str) -> list[str] | None:
    """What the two become together, if they do."""
    for first, second, opcodes in _lowering().fusions:
        if re.match(first, producer) and re.match(second, consumer):
            return opcodes.split()
    return None


@cache
def _lowering() -> _Lowering:
    return decode(files(__package__) / "lowering.toml", _Lowering)
