"""Writes gpgpu_inst_stats.txt, GPGPU-Sim's file of counts by line."""

from collections import defaultdict

import numpy as np

from whystall.analysis.lines import LineIndex
from whystall.errors import WhystallError
from whystall.profile import Contexts, Profile
from whystall.profile.arrays import Floats, sum_by
from whystall.symbols.names import distinct_short_names

_METRICS = {
    "count": "threads_reached",
    "latency": "latency",
    "dram_traffic": "dram_bytes",
    "smem_bk_conflicts": "shared_wavefronts",
    "smem_warp": "shared_requests",
    "gmem_access_generated": "global_sectors",
    "gmem_warp": "global_requests",
    "exposed_latency": "exposed_latency",
    "warp_divergence": "divergent_branches",
}


def inst_stats(profile: Profile) -> bytes:
    """Summed over all launches. The format cannot say that a count is unknown, so such a column is 0."""
    if not any(metric in profile.metrics for metric in _METRICS.values()):
        raise WhystallError("the input has none of the GPU counts that gpgpu_inst_stats.txt holds")
    table = np.column_stack([_by_context(profile, metric) for metric in _METRICS.values()])
    used = np.flatnonzero(table.any(axis=1)).tolist()
    rows = defaultdict[tuple[str, int], Floats](lambda: np.zeros(len(_METRICS)))
    for context, place in zip(used, _places(profile.contexts, used), strict=True):
        rows[place] += table[context]
    lines = [f"kernel line : {' '.join(_METRICS)}"]
    for file, line in sorted(rows):
        counts = "".join(f"{round(count)} " for count in rows[file, line].tolist())
        lines.append(f"{' '.join(file.splitlines())} {line} : {counts}")
    return "\n".join([*lines, ""]).encode(errors="replace")


def _by_context(profile: Profile, metric: str) -> Floats:
    sums = np.zeros(len(profile.contexts))
    if metric in profile.metrics:
        for block in profile.values.blocks(metric, np.arange(len(profile.tracks))):
            sums += sum_by(block.context, block.value, len(sums))
    return sums


def _places(contexts: Contexts, used: list[int]) -> list[tuple[str, int]]:
    """The user's file and line, or else the function in brackets and the address."""
    index = LineIndex(contexts)
    locations = [index.location(context) for context in used]
    functions = list({location.function or "unknown" for location in locations})
    short = dict(zip(functions, distinct_short_names(functions), strict=True))
    return [
        (file, line)
        if file and line
        else (f"[{short[function or 'unknown']}]", int(contexts.address[context]))
        for context, (file, line, function) in zip(used, locations, strict=True)
    ]
