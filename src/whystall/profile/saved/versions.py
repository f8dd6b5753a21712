"""The versions of the format, and the way from each to the next."""

from collections.abc import Callable
from typing import Any

UPGRADES: dict[int, Callable[[dict[str, Any]], None]] = {}
"""By version, the step that rewrites a manifest of the version before it, in place.

The first to come is `2: _to_version_2`. Keep a file of each version in tests/saved.
"""


def current() -> int:
    return max(UPGRADES, default=1)


def upgrade(manifest: dict[str, Any], version: int) -> None:
    for later in range(version + 1, current() + 1):
        UPGRADES[later](manifest)
