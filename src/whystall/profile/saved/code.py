"""What was found in a profile's machine code. The code itself is not saved."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import chain

from whystall.profile.code import Code, Inspection, Wait
from whystall.profile.saved import schema
from whystall.profile.saved.container import Unpacker


def inspected(code: Code, instructions: list[int]) -> schema.Code:
    text, waits, problems = code.inspect(instructions)
    undecoded = [context for context in instructions if context not in text]
    return schema.Code(
        text={int(context): text[context] for context in sorted(text)},
        waits=[
            schema.Wait(waiter=w.waiter, cause=w.cause, producers=list(w.producers), weights=list(w.weights))
            for w in waits
        ],
        problems=[schema.Problem(message=message, contexts=undecoded) for message in problems],
    )


class SavedCode:
    def __init__(self, file: Unpacker, saved: schema.Code, contexts: int) -> None:
        named = chain(saved.text, *([wait.waiter, *wait.producers] for wait in saved.waits))
        file.require(max(named, default=0) < contexts, "the code's instructions are out of range")
        has_weights = all(len(wait.weights) in (0, len(wait.producers)) for wait in saved.waits)
        file.require(has_weights, "a wait's weights do not fit its producers")
        self._saved = saved
        # Each kernel asks for its own instructions, and must not pay for the others'.
        self._waits, self._problems = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
        for number, wait in enumerate(saved.waits):
            self._waits[wait.waiter].append(number)
        for number, problem in enumerate(saved.problems):
            for context in problem.contexts:
                self._problems[context].append(number)

    def inspect(self, contexts: Collection[int]) -> Inspection:
        saved = self._saved
        waits = (saved.waits[number] for number in _numbers_at(self._waits, contexts))
        return Inspection(
            saved.text,
            [Wait(wait.waiter, wait.cause, wait.producers, tuple(wait.weights)) for wait in waits],
            [saved.problems[number].message for number in _numbers_at(self._problems, contexts)],
        )


def _numbers_at(by_context: Mapping[int, list[int]], contexts: Collection[int]) -> list[int]:
    return sorted({number for context in contexts for number in by_context.get(context, ())})
