"""Which kernel or run of one input answers to which of the other."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from whystall.analysis.diff.sides import Side
from whystall.analysis.selection import matches
from whystall.errors import ChoiceError, WhystallError
from whystall.symbols.names import short_name

# Each is tried on what the ones before it left, and pairs what it alone tells apart on both sides.
_KEYS: tuple[Callable[[Side], Hashable], ...] = (
    lambda side: (side.result.name, side.result.device),
    lambda side: side.result.name,
    lambda side: short_name(side.result.name),
    lambda side: (side.result.kind, side.subject.pmu),
    lambda side: side.result.kind,
)


def pair_up(
    before: Sequence[Side], after: Sequence[Side], by_hand: Sequence[tuple[str, str]]
) -> tuple[list[tuple[Side, Side]], list[Side], list[Side]]:
    """The pairs, and what is left on each side. Of one input, only the pairs that were named."""
    pairs = [(_named(before, first), _named(after, second)) for first, second in by_hand]
    if pairs and before[0].profile is after[0].profile:
        return pairs, [], []
    if not {side.result.kind for side in before} & {side.result.kind for side in after}:
        raise WhystallError(
            "one input is of GPU kernels and the other of a program, so they cannot be compared"
        )
    for key in _KEYS:
        left, right = _left(before, pairs, 0), _left(after, pairs, 1)
        uses = Counter(map(key, left)), Counter(map(key, right))
        partners = {key(side): side for side in right}
        pairs += [
            (side, partners[key(side)]) for side in left if uses[0][key(side)] == uses[1][key(side)] == 1
        ]
    positions = {id(side): n for n, side in enumerate(before)}
    return (
        sorted(pairs, key=lambda pair: positions[id(pair[0])]),
        _left(before, pairs, 0),
        _left(after, pairs, 1),
    )


def _left(sides: Sequence[Side], pairs: Sequence[tuple[Side, Side]], which: int) -> list[Side]:
    taken = {id(pair[which]) for pair in pairs}
    return [side for side in sides if id(side) not in taken]


def _named(sides: Sequence[Side], name: str) -> Side:
    found = [side for side in sides if name in (side.result.name, side.result.short_name)]
    found = found or [side for side in sides if matches(name, side.result.name)]
    if len(found) != 1:
        problem = f"'{name}' matches several" if found else f"nothing matches '{name}'"
        raise ChoiceError(problem, (side.result.short_name for side in found or sides))
    return found[0]
