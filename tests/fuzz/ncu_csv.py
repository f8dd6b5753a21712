"""Nsight Compute's raw, details and source pages."""

from tests.builders.launches import Launch, issuing, stalls, timing
from tests.builders.pages import as_csv, details_rows, raw_rows, source_rows
from tests.fuzz import use_bytes


def seeds():
    pages = [
        raw_rows([Launch("größe(int)", metrics=timing() | issuing(20) | stalls(wait=1.5))]),
        details_rows("k", [("Duration", "usecond", "1,234.50"), ("Issue Slots Busy", "%", "20.00")]),
        source_rows("k", {"/mes données/k.cu": {3: {0x10: (5,), 0x20: (1500,)}, 4: {0x30: (1,)}}}),
    ]
    return [as_csv(rows).encode() for rows in pages]


def run(data):
    use_bytes(data)
