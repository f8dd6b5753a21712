"""The lines as a report lists them."""

from collections import Counter, defaultdict

import numpy as np

from whystall.analysis.kernel.evidence import KernelEvidence
from whystall.analysis.results import Counts, Line, Wait
from whystall.analysis.source_text import SourceText
from whystall.hardware.opcodes import operation_of
from whystall.profile.arrays import Floats, optional, whole
from whystall.profile.vocabulary import term
from whystall.symbols.disassembly import opcode_of

_COUNTED = [name for name in Counts.__struct_fields__ if term(name)]


def total_counts(evidence: KernelEvidence) -> Counts:
    return Counts(**{name: whole(evidence.quantities.combined(name)) for name in _COUNTED})


def list_lines(evidence: KernelEvidence, source: SourceText) -> list[Line]:
    table = evidence.lines
    counts = {name: table(name).tolist() for name in _COUNTED}
    blamed, waits = _blamed_shares(evidence), _waits(evidence, source)
    return [
        Line(
            *location,
            share=float(table.shares[row]),
            blamed_share=optional(blamed[row]),
            counts=Counts(**{name: whole(values[row]) for name, values in counts.items()}),
            causes=causes,
            text=source.line(location.file, location.line),
            waits_for=waits[row],
        )
        for row, (location, causes) in enumerate(zip(table.locations, _causes_by_line(evidence), strict=True))
    ]


def _blamed_shares(evidence: KernelEvidence) -> Floats:
    table, moves = evidence.lines, evidence.moves
    if moves is None:
        return np.full(len(table), np.nan)
    moved = moves.samples / table("samples").sum()
    return np.maximum(
        table.shares - table.add_up(moves.waiter, moved) + table.add_up(moves.producer, moved), 0
    )


def _waits(evidence: KernelEvidence, source: SourceText) -> defaultdict[int, list[Wait]]:
    """By row, largest first. A wait is named after the operation that has most of it."""
    table, moves = evidence.lines, evidence.moves
    found = defaultdict[int, list[Wait]](list)
    if moves is None:
        return found
    pairs = defaultdict[tuple[int, int], Counter[str]](Counter)
    columns = table.rows_of(moves.waiter), table.rows_of(moves.producer), moves.producer, moves.samples
    for waiter, row, producer, samples in zip(*(column.tolist() for column in columns), strict=True):
        if waiter != row:
            pairs[waiter, row][operation_of(opcode_of(evidence.instruction_text(producer)))] += samples
    for (waiter, row), operations in sorted(pairs.items(), key=lambda pair: -pair[1].total()):
        file, line, function = table.locations[row]
        share, operation = operations.total() / table("samples").sum(), operations.most_common(1)[0][0]
        found[waiter].append(Wait(file, line, function, float(share), operation, source.line(file, line)))
    return found


def _causes_by_line(evidence: KernelEvidence) -> list[dict[str, float]]:
    table = evidence.lines
    found: list[dict[str, float]] = [{} for _ in range(len(table))]
    for split in (node.split for node in evidence.model.cause if node.split):
        members = evidence.quantities.members(split.places) if table.metric == split.places else []
        for member in (member for member in members if member not in split.without):
            amounts, totals = table(f"{split.places}.{member}"), table(split.places)
            for row in np.flatnonzero(amounts > 0).tolist():
                found[row][member] = float(amounts[row] / totals[row])
    return [dict(sorted(causes.items(), key=lambda item: -item[1])) for causes in found]
