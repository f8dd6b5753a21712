"""Phrases that the warnings of several readers share."""

from collections.abc import Collection, Iterable, Iterator

from whystall.profile import Caveat

RECORD_CAUSES = "Record them with `whystall record cpu -- COMMAND`."
_MOST_NAMED = 4


def listed(items: Iterable[str]) -> str:
    shown = list(dict.fromkeys(items))
    if len(shown) > _MOST_NAMED:
        shown[_MOST_NAMED - 1 :] = [f"and {len(shown) - _MOST_NAMED + 1:,} more"]
    return ", ".join(shown)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def left_out(metrics: Collection[str], reason: str, code: str = "not-counted") -> Iterator[Caveat]:
    """A warning, if there are any."""
    if metrics:
        yield Caveat(code, f"Left out, as {reason}: {listed(metrics)}.")
