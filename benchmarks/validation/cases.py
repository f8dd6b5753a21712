"""The measured launches, from cases.toml."""

from pathlib import Path
from typing import Literal

import msgspec

from whystall.hardware import Table, decode

FOLDER = Path(__file__).parent


class Origin(Table):
    repository: str
    path: str
    commit: str
    launch: int


class Case(Table):
    program: str
    arguments: list[str]
    kernel: str
    gpu: str
    set: Literal["tune", "test"]
    report: Origin
    microseconds: float
    reason: str
    dram_bound: bool
    warp_instructions: int
    reasons: dict[str, float]
    group: str | None = None
    issue_rate: float | None = None
    dram_bytes: int | None = None
    global_sectors: int | None = None
    shared_wavefronts: int | None = None
    note: str | None = None

    @property
    def name(self) -> str:
        return f"{Path(self.program).stem}/{self.kernel}"


class _File(msgspec.Struct):
    case: list[Case]


def load_cases() -> list[Case]:
    return decode(FOLDER / "cases.toml", _File).case
