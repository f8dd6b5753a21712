"""From NVIDIA's metrics to the vocabulary, by the formulas in names.toml."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from whystall.formulas import Formula, Scope
from whystall.hardware import Table, decode
from whystall.hardware.opcodes import unit_of
from whystall.profile.arrays import Floats
from whystall.readers.ncu import stalls
from whystall.readers.ncu.launch import Launch

DEVICE_NAME = "device__attribute_display_name"


class _Family(Table):
    formula: str
    """With * in place of NVIDIA's name for a member."""
    members: dict[str, str]


class _Names(Table):
    aliases: dict[str, Formula]
    launch: dict[str, Formula]
    families: dict[str, _Family]
    instruction: dict[str, Formula]
    instruction_upper_bound: dict[str, Formula]


class Translated(NamedTuple):
    """One launch, in the vocabulary's names."""

    totals: dict[str, float]
    columns: dict[str, Floats]
    """With a value for each site of the launch's listing."""


@cache
def _names() -> _Names:
    names = decode(files(__package__) / "names.toml", _Names)
    for name, family in names.families.items():
        for member, nvidias in family.members.items():
            names.launch[f"{name}.{member}"] = Formula(family.formula.replace("*", nvidias))
    return names


@cache
def is_used(metric: str) -> bool:
    """A launch has thousands of metrics, and readers keep only these."""
    return metric in _operands() or stalls.is_stall_metric(metric)


@cache
def _operands() -> frozenset[str]:
    names = _names()
    tables = names.aliases, names.launch, names.instruction, names.instruction_upper_bound
    operands = frozenset(name for table in tables for formula in table.values() for name in formula.names)
    return operands - names.aliases.keys() - names.launch.keys()


def translate(launches: Sequence[Launch]) -> list[Translated]:
    names = _names()
    scope = Scope(
        names.aliases | names.launch,
        lambda metric: np.array([launch.metrics.get(metric, math.nan) for launch in launches]),
    )
    table = {name: np.broadcast_to(scope(name), len(launches)).tolist() for name in names.launch}
    translated = []
    for index, launch in enumerate(launches):
        totals = {name: values[index] for name, values in table.items() if not math.isnan(values[index])}
        totals |= {f"warp_states.{reason}": part for reason, part in stalls.warp_states(launch).items()}
        totals |= stalls.sample_totals(launch) | _instruction_mix(launch)
        if launch.listing and launch.listing.is_debug_build is not None:
            totals["debug_build"] = launch.listing.is_debug_build
        columns = _columns(launch, totals) if launch.columns else {}
        if "warp_instructions" in columns and launch.listing:
            executed = columns["warp_instructions"]
            columns["routine_instructions"] = executed * launch.listing.in_math_routine
            if launch.listing.sites[0].offset is not None:
                totals["code_size"] = float(np.count_nonzero(executed))
        translated.append(Translated(totals, columns))
    return translated


def _columns(launch: Launch, totals: dict[str, float]) -> dict[str, Floats]:
    names = _names()
    formulas = names.instruction | names.instruction_upper_bound
    scope = Scope(names.aliases | formulas, lambda metric: launch.columns.get(metric, math.nan))
    columns = stalls.sample_columns(launch)
    for name in formulas:
        values = np.asarray(scope(name))
        is_exact = name in names.instruction or values.sum() == totals.get(name)
        if values.ndim and not np.isnan(values).any() and is_exact:
            columns[name] = values
    return columns


def _instruction_mix(launch: Launch) -> dict[str, float]:
    mix = defaultdict[str, float](float)
    for opcode, count in launch.opcodes.items():
        mix[f"instruction_mix.{unit_of(opcode)}"] += count
    return mix
