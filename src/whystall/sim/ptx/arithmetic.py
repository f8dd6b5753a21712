"""Steps for the instructions that only compute."""

import numpy as np

from whystall.sim.ptx.batch import Activation, Step
from whystall.sim.ptx.computation import CARRY, Computation, Values, results_and_sources
from whystall.sim.ptx.opcodes import computation
from whystall.sim.ptx.operands import Operands
from whystall.sim.stream import WARP, Lanes
from whystall.symbols.ptx import Instruction


def compute(instruction: Instruction, operands: Operands) -> Step:
    meaning = computation(instruction)
    results, sources = results_and_sources(instruction)
    readers = [operands.reader(*pair) for pair in zip(sources, meaning.sources, strict=True)]
    writers = [operands.writer(result) for result in results]
    if meaning.reads_carry:
        readers.append(operands.reader(CARRY, "pred"))
    if meaning.writes_carry:
        writers.append(operands.writer(CARRY))
    apply, write = meaning.apply, writers[0]

    def plain(call: Activation, lanes: Lanes) -> None:
        write(call, lanes, apply(*[read(call) for read in readers]))  # type: ignore[arg-type]

    def general(call: Activation, lanes: Lanes) -> None:
        values = applied(meaning, [read(call) for read in readers], lanes)
        for write, value in zip(writers, values, strict=True):
            write(call, lanes, value)

    return general if len(writers) > 1 or meaning.is_collective else plain


def by_warp(values: Values, lanes: Lanes) -> Values:
    """With a row for each warp, even if all threads share one value."""
    shape = (len(lanes.bits), WARP)
    return values.reshape(shape) if len(values) > 1 else np.broadcast_to(values, shape)


def flat(values: Values, lanes: Lanes) -> Values:
    """Undoes `by_warp`."""
    return np.ascontiguousarray(np.broadcast_to(values, (len(lanes.bits), WARP))).reshape(-1)


def applied(meaning: Computation, sources: list[Values], lanes: Lanes) -> list[Values]:
    if meaning.is_collective:
        sources = [by_warp(values, lanes) for values in (lanes.mask, *sources)]
    found = meaning.apply(*sources)
    results = [found] if isinstance(found, np.ndarray) else list(found)
    return [flat(values, lanes) for values in results] if meaning.is_collective else results
