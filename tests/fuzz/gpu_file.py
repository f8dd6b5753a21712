"""A user's description of a GPU, and a short replay on it."""

import tempfile
from importlib.resources import files
from pathlib import Path

import whystall
from tests.fuzz.accelsim import TRACE

EXTENDED = 'extends = "a100"\nname = "Mine"\nsm_count = 2\nl2_copies = 1.5\n[latencies]\nl1 = 30\n'


def seeds():
    return [EXTENDED.encode(), (files("whystall.hardware") / "gpus" / "t4.toml").read_bytes()]


def run(data):
    with tempfile.TemporaryDirectory() as folder:
        gpu, trace = Path(folder, "gpu.toml"), Path(folder, "kernel-1.traceg")
        gpu.write_bytes(data)
        trace.write_text(TRACE)
        str(whystall.analyze(whystall.simulate(trace, gpu=gpu), limit=5))
