"""Intel's perfmon files, such as sapphirerapids_metrics.json."""

import math
import re
from collections.abc import Mapping

import msgspec

from whystall.formulas import Formula
from whystall.formulas.vendor import vendor_formula
from whystall.hardware.cause_names import cause_of
from whystall.hardware.vendors.metrics import Metric, own_name

_CONSTANTS: dict[str, str | float] = {
    "HYPERTHREADING_ON": "smt_on",
    "THREADS_PER_CORE": "threads_per_core",
    "DURATIONTIMEINSECONDS": "duration_time",
    "DURATIONTIMEINMILLISECONDS": "milliseconds",
}
_TERMS = {"c": "cmask", "e": "edge", "i": "inv", "u": "umask", "eq": "eq"}
_MODIFIERS = {"SUP": "k", "USER": "u"}


class _Entry(msgspec.Struct, rename="pascal"):
    pass


class _Operand(_Entry):
    alias: str
    name: str = ""
    value: str = ""


class _Threshold(_Entry):
    formula: str = ""
    threshold_metrics: tuple[_Operand, ...] = ()


class _Metric(_Entry):
    metric_name: str
    formula: str
    legacy_name: str = ""
    parent_category: str = ""
    unit_of_measure: str = ""
    events: tuple[_Operand, ...] = ()
    constants: tuple[_Operand, ...] = ()
    threshold: _Threshold | None = None


def metrics(document: Mapping[str, object]) -> list[Metric]:
    entries = msgspec.convert(document["Metrics"], list[_Metric])
    names = {name: own_name(e.metric_name) for e in entries for name in (e.metric_name, e.legacy_name)}
    return [
        Metric(
            own_name(entry.metric_name),
            _formula(entry),
            node=_id(entry.metric_name) if entry.parent_category else cause_of(entry.metric_name),
            parent=_id(entry.parent_category),
            scale=0.01 if entry.unit_of_measure == "percent" else 1,
            threshold=_threshold(entry.threshold, names),
        )
        for entry in entries
    ]


def _id(name: str) -> str | None:
    return cause_of(f"tma_{name}") if name else None


def _formula(entry: _Metric) -> Formula:
    aliases = _CONSTANTS | {event.alias: _event(event.name) for event in entry.events}
    for constant in entry.constants:
        is_number = re.fullmatch(r"[0-9]+(\.[0-9]*)?", constant.name)
        aliases[constant.alias] = (
            float(constant.name) if is_number else _CONSTANTS.get(constant.name, math.nan)
        )
    return vendor_formula(entry.formula, lambda name: aliases.get(name, math.nan))


def _threshold(threshold: _Threshold | None, names: Mapping[str, str]) -> Formula | None:
    if not threshold or not threshold.formula.strip():
        return None
    aliases = {operand.alias: operand.value for operand in threshold.threshold_metrics}
    return vendor_formula(threshold.formula, lambda name: names.get(aliases.get(name, name), math.nan))


def _event(text: str) -> str:
    """UOPS_DECODED.DEC0:c1:SUP is perf's cpu/uops_decoded.dec0,cmask=1/k."""
    name, *suffixes = text.split(":")
    terms = [name]
    for suffix in suffixes:
        if found := re.fullmatch(r"(c|eq|e|i|u)([0-9]\w*)", suffix):
            terms.append(f"{_TERMS[found[1]]}={found[2]}")
        elif "=" in suffix:
            terms.append(suffix.replace("ocr_msr_val", "offcore_rsp"))
    return f"cpu/{','.join(terms)}/{''.join(_MODIFIERS.get(suffix, '') for suffix in suffixes)}"
