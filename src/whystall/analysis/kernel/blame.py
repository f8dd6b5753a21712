"""Moves waiting from the instruction that waits to those that it waits for."""

from typing import NamedTuple

import numpy as np

from whystall.analysis.kernel.quantities import Quantities
from whystall.profile.arrays import Floats, Ints
from whystall.profile.code import Inspection


class Moves(NamedTuple):
    """Parallel columns: so many samples of a cause go from one context to another."""

    waiter: Ints
    producer: Ints
    samples: Floats
    cause: list[str]


def find_moves(quantities: Quantities, inspection: Inspection) -> Moves | None:
    """None unless there are samples in code that was decoded. Any others stay where they fell."""
    sampled = quantities.by_context("samples")
    if inspection.text.keys().isdisjoint(sampled):
        return None
    waits = [wait for wait in inspection.waits if wait.waiter in sampled]
    waited = {cause: quantities.by_context(f"samples.{cause}") for cause in {wait.cause for wait in waits}}
    executed = quantities.by_context("warp_instructions")
    lanes = quantities.by_context("thread_instructions")
    rows = []
    for waiter, cause, producers, known in waits:
        # How often a producer can have been the one: a load ahead of a loop counts once, one in it each time.
        weights = known or [
            min(executed.get(p, 0), executed.get(waiter, 0)) * (p in lanes or not lanes) for p in producers
        ]
        weights = weights if any(weights) else [1] * len(producers)
        each = waited[cause].get(waiter, 0) / sum(weights)
        rows += [
            (waiter, p, each * weight, cause)
            for p, weight in zip(producers, weights, strict=True)
            if each * weight
        ]
    waiters, found, samples, causes = zip(*rows, strict=True) if rows else ((), (), (), ())
    return Moves(
        np.array(waiters, np.int64), np.array(found, np.int64), np.array(samples, float), list(causes)
    )
