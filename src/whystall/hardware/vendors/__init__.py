"""Vendors' own files of formulas, which reach deeper than our models."""

from pathlib import Path

import msgspec

from whystall.errors import FormulaError, InputError
from whystall.hardware.cause_model import CauseModel
from whystall.hardware.cpu import Cpu
from whystall.hardware.vendors import arm, intel, linux
from whystall.hardware.vendors.metrics import combine, read_json


def load_metrics(path: Path, base: Cpu, pmu: str) -> tuple[Cpu, CauseModel]:
    """The file's formulas for one kind of core. `base` has the facts that they ask for, such as the width."""
    try:
        document = read_json(path)
        if isinstance(document, list):
            metrics = linux.metrics(document, path, base, pmu)
        elif isinstance(document, dict) and "Metrics" in document:
            metrics = intel.metrics(document)
        elif isinstance(document, dict) and "methodologies" in document:
            metrics = arm.metrics(document)
        else:
            raise FormulaError("it is not a metric file of Intel's perfmon, Linux's perf or Arm's telemetry")
        return combine(metrics, base, path.name)
    except msgspec.ValidationError as error:
        raise InputError(str(path), f"it is not a metric file in JSON: {error}") from None
    except FormulaError as error:
        raise InputError(str(path), str(error)) from None
