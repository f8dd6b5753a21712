"""What the three kinds of file have in common, and how it joins our model."""

from collections import defaultdict
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from whystall.errors import FormulaError
from whystall.formulas import Formula, Template
from whystall.hardware.cause_model import CauseModel, Indicator, cause_model, deeper_node
from whystall.hardware.cpu import Cpu
from whystall.inputs import open_input

_DEEPEST_DEFINITION = 40
_MOST_SHOWN = 1000
"""Nodes and indicators. Intel's trees have about 130."""


class Metric(NamedTuple):
    name: str
    """As `own_name` gives it."""
    formula: Formula
    node: str | None = None
    """Its id in the tree, if it is a node."""
    parent: str | None = None
    scale: float = 1
    """What turns its value into a fraction."""
    is_of_parent: bool = False
    threshold: Formula | None = None
    indicates: Sequence[str] = ()
    """The nodes that it gives evidence on, if it is no node itself."""
    words: str = ""
    """What follows its value then."""


def read_json(path: Path) -> object:
    file = open_input(path)
    if file.is_folder:
        raise file.error("it is a folder, not a metric file")
    try:
        return msgspec.json.decode(file.text())
    except (msgspec.DecodeError, RecursionError) as error:
        raise file.error(f"it is not a metric file in JSON: {error}") from None


def own_name(name: str) -> str:
    """Keeps a file's metrics apart from events and from our causes."""
    return "vendor." + "".join(letter for letter in name if letter not in "{}")


def combine(metrics: Sequence[Metric], base: Cpu, title: str) -> tuple[Cpu, CauseModel]:
    ours = cause_model("cpu")
    upper = {node.id: node for node in ours.cause if not node.is_indicator}
    nodes = _reachable(metrics, list(upper))
    if not any(name in upper for name in nodes):
        raise FormulaError("it has no top-down metrics")
    shown = [*nodes.values(), *(metric for metric in metrics if metric.indicates)]
    if len(shown) > _MOST_SHOWN:
        raise FormulaError(f"its tree has more than the limit of {_MOST_SHOWN:,} metrics")
    share = {
        name: Formula(f"{{{m.name}}} * {m.scale}" + (f" * {{{m.parent}}}" if m.is_of_parent else ""))
        for name, m in nodes.items()
    }
    figure = {metric.name: metric.formula for metric in shown}
    figure |= {f"{name}.flag": metric.threshold for name, metric in nodes.items() if metric.threshold}
    define = {metric.name: metric.formula for metric in metrics if metric.name not in figure}
    _check_depth(define | figure | share)
    flags = {name: Formula(f"{{given.{name}.flag}}") for name, metric in nodes.items() if metric.threshold}
    causes = [replace(node, threshold=flags.get(name, node.threshold)) for name, node in upper.items()]
    causes += [deeper_node(n, str(m.parent), flags.get(n)) for n, m in nodes.items() if n not in upper]
    indicators = [_indicator(metric) for metric in metrics if metric.indicates]
    cpu = replace(
        base, title=title, note="", define=base.define | define, figure=base.figure | figure, share=share
    )
    return cpu, replace(ours, cause=causes, indicator=ours.indicator + indicators)


def _reachable(metrics: Sequence[Metric], upper: list[str]) -> dict[str, Metric]:
    """Parents first."""
    found = {metric.node: metric for metric in metrics if metric.node and metric.node in upper}
    children = defaultdict(list)
    for metric in metrics:
        children[metric.parent].append(metric)
    parents = [(node, 1) for node in found]
    for parent, depth in parents:
        if depth > _DEEPEST_DEFINITION:
            raise FormulaError(f"its tree is more than {_DEEPEST_DEFINITION} deep")
        for metric in children[parent]:
            if metric.node and metric.node not in found:
                if not metric.node.replace("_", "").isalnum():
                    raise FormulaError(f"'{metric.node}' is no name for a node")
                found[metric.node] = metric
                parents.append((metric.node, depth + 1))
    return found


def _check_depth(formulas: dict[str, Formula]) -> None:
    uses = {name: formula.names & formulas.keys() for name, formula in formulas.items()}
    depth: dict[str, int] = {}
    try:
        for name in TopologicalSorter(uses).static_order():
            depth[name] = 1 + max((depth[used] for used in uses[name]), default=0)
    except CycleError as error:
        raise FormulaError(
            f"the formula of '{error.args[1][0].removeprefix('vendor.')}' needs itself"
        ) from None
    if max(depth.values()) > _DEEPEST_DEFINITION:
        raise FormulaError(f"its metrics are defined by each other more than {_DEEPEST_DEFINITION} deep")


def _indicator(metric: Metric) -> Indicator:
    name, words = metric.name.removeprefix("vendor."), metric.words.replace("{", "{{").replace("}", "}}")
    value, says = Formula(f"{{given.{metric.name}}}"), Template(f"{{value:.3g}} {words}")
    return Indicator(name, list(metric.indicates), name.replace("_", " "), value, "ratio", says)
