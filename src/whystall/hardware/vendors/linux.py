"""The metric files of Linux's perf, under tools/perf/pmu-events."""

import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec

from whystall.errors import FormulaError
from whystall.formulas import Formula
from whystall.formulas.vendor import vendor_formula
from whystall.hardware.cause_names import cause_of
from whystall.hardware.cpu import Cpu
from whystall.hardware.vendors.metrics import Metric, own_name, read_json

_CONSTANTS = {"#smt_on": "smt_on", "#core_wide": "core_wide", "#slots": "width"}
_REVISION_BITS = 0x00F0000F
_STANDARD_METRICS = "sbsa.json"


class _Entry(msgspec.Struct, rename="pascal"):
    metric_name: str = ""
    metric_expr: str = ""
    metric_group: str = ""
    metric_threshold: str = ""
    scale_unit: str = ""
    unit: str = ""


def metrics(document: Sequence[object], path: Path, base: Cpu, pmu: str) -> list[Metric]:
    entries = msgspec.convert(_inherited(msgspec.convert(document, list[dict[str, Any]]), path), list[_Entry])
    is_hybrid = any(entry.unit == "cpu_core" for entry in entries)
    by_name = {
        entry.metric_name.lower(): entry
        for entry in entries
        if entry.metric_expr and (not is_hybrid or entry.unit in ("", pmu or "cpu_core"))
    }
    return [
        Metric(
            own_name(name),
            _formula(entry.metric_expr, by_name, base),
            node=cause_of(name),
            parent=_parent(entry, by_name),
            scale=_scale(entry.scale_unit),
            threshold=_formula(entry.metric_threshold, by_name, base) if entry.metric_threshold else None,
        )
        for name, entry in by_name.items()
    ]


def _inherited(entries: list[dict[str, Any]], path: Path) -> list[dict[str, Any]]:
    """Linux keeps Arm's standard metrics two folders above those of a CPU."""
    if not any("ArchStdEvent" in entry and "MetricExpr" in entry for entry in entries):
        return entries
    found = [file for folder in path.resolve().parents[:3] if (file := folder / _STANDARD_METRICS).is_file()]
    if not found:
        raise FormulaError(f"it builds on Linux's {_STANDARD_METRICS}. Put that file beside it")
    listed = msgspec.convert(read_json(found[0]), list[dict[str, Any]])
    standard = {str(entry.get("MetricName")).lower(): entry for entry in listed}
    return [standard.get(str(entry.get("ArchStdEvent")).lower(), {}) | entry for entry in entries]


def _parent(entry: _Entry, names: Collection[str]) -> str | None:
    groups = (
        group.lower().removesuffix("_group") for group in entry.metric_group.split(";") if "_group" in group
    )
    return next((cause_of(group) for group in groups if group in names), None)


def _scale(unit: str) -> float:
    found = re.match(r"([0-9]{1,9}+\.?[0-9]*+) *(%|percent)", unit)
    return float(found[1]) / 100 if found else 1


def _formula(text: str, names: Collection[str], base: Cpu) -> Formula:
    def meaning(name: str) -> str | float:
        if name.lower() in names:
            return own_name(name.lower())
        return _CONSTANTS.get(name.lower(), math.nan) if name.startswith("#") else name

    def is_at_least(found: re.Match[str]) -> str:
        """True of the same part, from that revision on."""
        if base.midr is None:
            return "#unknown"
        wanted = int(found[1], 16)
        return str(int(not (base.midr ^ wanted) & ~_REVISION_BITS and base.midr >= wanted))

    return vendor_formula(re.sub(r"strcmp_cpuid_str\( *(0x[0-9a-fA-F]+) *\)", is_at_least, text), meaning)
