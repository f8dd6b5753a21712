"""Arm's telemetry files, such as neoverse-v3.json."""

from collections import defaultdict
from collections.abc import Mapping

import msgspec

from whystall.errors import FormulaError
from whystall.formulas.vendor import vendor_formula
from whystall.hardware.vendors.metrics import Metric, own_name

_MOST_LEADS = 10_000
_IDS = {
    "backend_mem_bound": "memory_bound",
    "backend_core_bound": "core_bound",
    "frontend_stalled_cycles": "frontend_bound",
    "backend_stalled_cycles": "backend_bound",
}


class _Metric(msgspec.Struct):
    formula: str
    title: str = ""
    units: str = ""


class _Group(msgspec.Struct):
    metrics: list[str]


class _Groups(msgspec.Struct):
    metrics: dict[str, _Group]


class _Node(msgspec.Struct):
    name: str
    next_items: list[str]


class _Tree(msgspec.Struct):
    metrics: list[_Node]


class _Method(msgspec.Struct):
    decision_tree: _Tree


class _Methods(msgspec.Struct):
    topdown_methodology: _Method


class _File(msgspec.Struct):
    metrics: dict[str, _Metric]
    groups: _Groups
    methodologies: _Methods


def metrics(document: Mapping[str, object]) -> list[Metric]:
    """A node leads on to its children, which are percentages of it, or to groups of other metrics."""
    file = msgspec.convert(document, _File)
    nodes = file.methodologies.topdown_methodology.decision_tree.metrics
    parents = {item: _id(node.name) for node in nodes for item in node.next_items}
    in_tree = {node.name for node in nodes} | parents.keys()
    leading = _nodes_leading_to(file.groups.metrics, nodes)
    return [
        Metric(
            own_name(name),
            vendor_formula(metric.formula, str),
            node=_id(name) if name in in_tree else None,
            parent=parents.get(name),
            scale=0.01,
            is_of_parent=name in parents,
            indicates=[] if name in in_tree else leading.get(name, []),
            words=f"{'% ' * metric.units.startswith('percent')}{metric.title or name}",
        )
        for name, metric in file.metrics.items()
    ]


def _nodes_leading_to(groups: Mapping[str, _Group], nodes: list[_Node]) -> dict[str, list[str]]:
    """By the name of a group's member."""
    leads = [(_id(node.name), groups[item]) for node in nodes for item in node.next_items if item in groups]
    if sum(len(group.metrics) for _, group in leads) > _MOST_LEADS:
        raise FormulaError(f"its nodes lead to more than the limit of {_MOST_LEADS:,} metrics")
    leading = defaultdict(list)
    for node, group in leads:
        for name in dict.fromkeys(group.metrics):
            leading[name].append(node)
    return leading


def _id(name: str) -> str:
    return _IDS.get(name, name)
