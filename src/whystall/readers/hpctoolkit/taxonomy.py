"""Reads the formulas of derived metrics from a version 4 database's metrics/default.yaml.

HPCToolkit calls that file a taxonomy, and describes it in a database's METRICS.yaml.ex.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from whystall.errors import FormulaError, InputError
from whystall.formulas import Formula
from whystall.inputs import open_input
from whystall.limits import Allowance
from whystall.profile import ProfileWarning

# The other variants are statistics, which we compute ourselves.
_SUM_VARIANTS = ("Sum", "")
_INFIX_OPERATORS = {"+": "+", "-": "-", "*": "*", "/": "/", "^": "^", "prod": "*"}
_STRICT_ROUNDINGS = {"strict floor": "(ceil({}) - 1)", "strict ceil": "(floor({}) + 1)"}
_WRONG_SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)

_LOADER: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MAX_FORMULA_LENGTH, _MAX_SCALAR_LENGTH, _MAX_NESTING = 10_000, 10_000, 100
_FREE_CHARACTERS, _MAX_GROWTH_BY_ALIASES = 1 << 18, 16


def read_derived_metrics(path: Path) -> tuple[dict[str, str], list[ProfileWarning]]:
    """Give each derived metric's formula in our language. A damaged file costs only those metrics."""
    formulas, problems = {}, []
    try:
        text = open_input(path).text()
        _check_size(text)
        for node in _metric_nodes(yaml.load(text, _LOADER)):
            name, formula = str(node["name"]), _formula_of(node)
            if formula is not None and formula != f"{{{name}}}":
                try:
                    formulas[name] = Formula(formula).text
                except FormulaError as error:
                    problems.append(f"The derived metric {name} is left out: {error}.")
    except (InputError, yaml.YAMLError, *_WRONG_SHAPE_ERRORS) as error:
        problems.append(f"{path}: its derived metrics cannot be read ({' '.join(str(error).split())}).")
    return formulas, [ProfileWarning("not-counted", problem) for problem in problems]


def _metric_nodes(document: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    unvisited = list(document.get("roots") or [])[::-1]
    while unvisited:
        node = unvisited.pop()
        unvisited += list(node.get("children") or [])[::-1]
        yield node


def _formula_of(node: Mapping[str, Any]) -> str | None:
    variants = node.get("variants") or {}
    by_scope = next((variants[key].get("formula") for key in _SUM_VARIANTS if key in variants), None)
    if isinstance(by_scope, dict):
        formula = by_scope.get("inclusive") or by_scope.get("exclusive")
        if isinstance(formula, dict) and formula.keys() <= {"standard", "custom"}:
            formula = formula.get("standard") or formula.get("custom")
        return _translate(formula)
    if by_scope in ("sum", "first") and node.get("children"):
        children = [f"{{{child['name']}}}" for child in node["children"]]
        return " + ".join(children) if by_scope == "sum" else children[0]
    return None


def _translate(formula: Any) -> str:
    """HPCToolkit's formula is a tree of infix lists, calls and references to stored metrics."""
    if isinstance(formula, list):
        text = f"({' '.join(map(_translate, formula))})"
    elif not isinstance(formula, dict):
        text = "missing" if formula is None else str(formula)
    elif "metric" in formula:
        is_sum = str(formula.get("formula", "$$")) == "$$" and formula.get("combine", "sum") == "sum"
        text = f"{{{formula['metric']}}}" if is_sum else "missing"
    else:
        ((function, operands),) = formula.items()
        text = _translate_call(function, [_translate(operand) for operand in operands])
    if len(text) > _MAX_FORMULA_LENGTH:
        raise ValueError("a formula is too long")
    return text


def _translate_call(function: str, operands: list[str]) -> str:
    if operator := _INFIX_OPERATORS.get(function):
        is_negation = operator == "-" and len(operands) == 1
        return f"({'-' * is_negation}{operator.join(operands)})"
    if function == "log" and len(operands) == 2:
        value, base = operands
        return f"(log({value}) / log({base}))"
    if function in _STRICT_ROUNDINGS:
        return _STRICT_ROUNDINGS[function].format(*operands)
    return f"{function}({', '.join(operands)})"


def _check_size(text: str) -> None:
    """Raise ValueError if the YAML is not safe to load.

    Aliases let a small file stand for an enormous one, and deep nesting overflows libyaml's stack.
    """
    limit = _FREE_CHARACTERS + _MAX_GROWTH_BY_ALIASES * len(text)
    characters = Allowance(limit, "text through aliases", ValueError)
    total, size_of_anchor = 0, dict[str | None, int]()
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _LOADER):
        size = 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
            if len(open_collections) > _MAX_NESTING:
                raise ValueError(f"it is nested deeper than the limit of {_MAX_NESTING} levels")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            size_of_anchor[anchor] = total - start
        elif isinstance(event, yaml.ScalarEvent):
            # Reading a number takes time in proportion to the square of its length.
            if len(event.value) > _MAX_SCALAR_LENGTH:
                raise ValueError(f"a value is longer than the limit of {_MAX_SCALAR_LENGTH:,} characters")
            size = size_of_anchor[event.anchor] = 1 + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in size_of_anchor:
                raise ValueError(f"the alias '{event.anchor}' is undefined, or lies within its own anchor")
            size = size_of_anchor[event.anchor]
        characters.spend(size)
        total += size
