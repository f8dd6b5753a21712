"""What was found in a profile's machine code. The code itself is not saved."""

from collections.abc import Collection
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

    def inspect(self, contexts: Collection[int]) -> Inspection:
        wanted, saved = set(contexts), self._saved
        return Inspection(
            saved.text,
            [
                Wait(wait.waiter, wait.cause, wait.producers, tuple(wait.weights))
                for wait in saved.waits
                if wait.waiter in wanted
            ],
            [problem.message for problem in saved.problems if not wanted.isdisjoint(problem.contexts)],
        )
