"""Where a kernel lies under the two roofs of its GPU: arithmetic, and DRAM's bandwidth."""

from whystall.analysis.kernel.quantities import Quantities
from whystall.analysis.results import Roofline


def roofline(quantities: Quantities) -> Roofline | None:
    """In the precision whose units are the busier. None unless the input has every figure."""
    seconds, traffic = quantities.combined("seconds"), quantities.combined("dram_bytes")
    bandwidth, found = 1e9 * quantities.combined("dram_gb_per_second"), []
    for precision in ("fp32", "fp64"):
        operations, peak = (quantities.combined(f"{precision}_{name}") for name in ("operations", "peak"))
        if all(figure > 0 for figure in (seconds, traffic, bandwidth, operations, peak)):
            intensity = operations / traffic
            roof = min(peak, intensity * bandwidth)
            found.append(
                Roofline(precision, operations, intensity, operations / seconds, roof, peak, bandwidth)
            )
    return max(found, key=lambda each: each.achieved / each.peak, default=None)
