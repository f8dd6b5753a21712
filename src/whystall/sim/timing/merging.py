"""Merges neighbouring loads of shared memory into wider ones, as ptxas does where it can prove alignment."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from whystall.sim.stream import Operation
from whystall.sim.timing.code import Machine

_WIDEST = 16
_LOAD = re.compile(r"ld\.shared(\.v2)?\.[bfsu](32|64) [^\[]*\[([^+\]]+)(?:\+(-?[0-9]+))?\]")
_ARITHMETIC = re.compile(r"(mov|cvt|cvta|add|sub|shl|mul|mad|and|or)\.(?!hi)\S* (\S+), (.*)")


def merge_shared_loads(
    instructions: list[list[Machine]],
    operations: Sequence[Operation],
    texts: Sequence[str],
    fences: Collection[int],
) -> None:
    loads = {n: found for n, text in enumerate(texts) if instructions[n] and (found := _LOAD.fullmatch(text))}
    alignments = _alignments(operations, texts) if loads else {}
    # By base and then offset, the loads since anything happened that they may not be moved past.
    runs: list[tuple[str, dict[int, int]]] = []
    open_runs: dict[str, dict[int, int]] = {}
    for n, operation in enumerate(operations):
        if n in fences or texts[n].startswith(("st.shared", "atom", "red")):
            open_runs = {}
        elif n in loads and not operation.text.startswith("@"):
            base = loads[n][3]
            if base not in open_runs:
                runs.append((base, open_runs.setdefault(base, {})))
            open_runs[base].setdefault(int(loads[n][4] or 0), n)
        for name in operation.writes:
            open_runs.pop(name, None)
    sizes = {n: int(found[2]) // 8 * (2 if found[1] else 1) for n, found in loads.items()}
    for base, run in runs:
        for width in (16, 8):
            for start in sorted(run) if alignments.get(base, _WIDEST) >= width else ():
                size = sizes[run[start]] if start in run else width
                offsets = range(start, start + width, size)
                is_whole = all(at in run and sizes[run[at]] == size for at in offsets)
                if start % width == 0 and size < width and is_whole:
                    _merge(instructions, sorted(run.pop(at) for at in offsets), width)


def _merge(instructions: list[list[Machine]], members: list[int], width: int) -> None:
    writes = tuple(name for n in members for name in instructions[n][0].writes)
    # Even when all lanes read the same 16 bytes, they take two wavefronts.
    instructions[members[0]] = [instructions[members[0]][0]._replace(writes=writes, repeats=width / 8)]
    for n in members[1:]:
        instructions[n] = []


def _alignments(operations: Sequence[Operation], texts: Sequence[str]) -> dict[str, int]:
    """A power of two that divides each register, up to 16. Variables are taken to be aligned."""
    known = defaultdict[str, int](lambda: _WIDEST)

    def of(operand: str) -> int:
        if re.fullmatch(r"-?[0-9]+", operand):
            return min(int(operand) & -int(operand) or _WIDEST, _WIDEST)
        return known[operand] if operand in known or not operand.startswith("%") else 1

    known.update(dict.fromkeys((name for each in operations for name in each.writes), _WIDEST))
    is_changed = True
    while is_changed:
        is_changed = False
        for operation, text in zip(operations, texts, strict=True):
            found = _ARITHMETIC.fullmatch(text)
            sources = found[3].split(", ") if found else []
            value = _result(found[1], sources, list(map(of, sources))) if found else 1
            for name in operation.writes:
                is_changed, known[name] = is_changed or value < known[name], min(value, known[name])
    return dict(known)


def _result(opcode: str, sources: list[str], alignments: list[int]) -> int:
    if opcode == "shl":
        return alignments[0] << min(int(sources[1]), 4) if sources[1].isdigit() else alignments[0]
    if opcode in ("mul", "mad"):
        return min([alignments[0] * alignments[1], *alignments[2:]])
    return max(alignments) if opcode == "and" else min(alignments)
