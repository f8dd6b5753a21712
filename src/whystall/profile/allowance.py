"""Keeps what is made of a file in proportion to its size, where its parts can refer to each other.

Each reference may be valid, and yet a million of them to one long string or table ask for terabytes.
"""

from collections.abc import Callable


class Allowance:
    def __init__(self, amount: int, what: str, error: Callable[[str], Exception]) -> None:
        self._left, self._what, self._error = amount, what, error

    def spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise self._error(f"it asks for more {self._what} than the limit for a file of its size")
