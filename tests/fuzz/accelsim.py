"""Accel-Sim's traces, and the list that names them."""

import tempfile
from pathlib import Path

import whystall
from tests.builders.accelsim import GLOBAL_BASE, SHARED_BASE, Row, trace_text
from whystall.hardware.gpu import load_gpu
from whystall.sim.replay import replay
from whystall.sim.simulation import Options, Simulation

GPU = load_gpu("t4")
WARP = [
    Row("LDG.E.64 R2 = R4", addresses=range(GLOBAL_BASE, GLOBAL_BASE + 256, 8), line=3),
    Row("ATOM.E.ADD R5 = R2", 0b1101, [SHARED_BASE, SHARED_BASE + 128, SHARED_BASE + 4]),
    Row("LDSM.16.M88.4 R8 = R1", addresses=range(0, 512, 16)),
    Row("LDGSTS.E.128 R1 R2", 1, [GLOBAL_BASE]),
    Row("HGMMA.64x8x16.F32 R12 = R8 UR4"),
    Row("BAR.SYNC"),
    Row("STL R1 R12", 0b11, [16, 16]),
    Row("EXIT"),
]
TRACE = trace_text([[WARP]], lines=True)


def seeds():
    listed = f"MemcpyHtoD,{GLOBAL_BASE:#x},4096\nkernel-1.traceg\nkernel-2.traceg.xz\n"
    older = trace_text([[WARP[1:2], WARP[-1:]]] * 2, version=3, compress=False, grid=3)
    return [text.encode() for text in (TRACE, older, listed)]


def run(data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel-1.traceg").write_text(TRACE)
        path = Path(folder, "input")
        path.write_bytes(data)
        simulation = Simulation(GPU, Options())
        replay(simulation, [path])
    str(whystall.analyze(simulation.profile(), limit=5))
