"""Our ids for what vendors and tools call the nodes of a top-down tree."""

import re
from functools import cache
from importlib.resources import files

from whystall.hardware import decode

_DEEPER_NODE = re.compile(r"tma_(?!info_|bottleneck_)(\w+)")


@cache
def cause_of(name: str) -> str | None:
    """Takes `tma_retiring`, `Bad Speculation` or `backend_bound_by_cpu`.

    Below level 2 only perf's `tma_` marks a name as a node. None for what is no node.
    """
    plain = "_".join(name.lower().split())
    if known := _ids().get(plain) or _ids().get(plain.removeprefix("tma_")):
        return known
    deeper = _DEEPER_NODE.fullmatch(plain)
    return deeper[1] if deeper else None


@cache
def _ids() -> dict[str, str]:
    spellings = decode(files(__package__) / "cause_names.toml", dict[str, list[str]])
    return {name: cause for cause, others in spellings.items() for name in [cause, *others]}
