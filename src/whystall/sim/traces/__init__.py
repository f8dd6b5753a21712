"""Reads the instruction traces that Accel-Sim's NVBit tracer records on a GPU."""

from whystall.sim.traces.listing import read_traces, recognizes
from whystall.sim.traces.trace import Trace

__all__ = ["Trace", "read_traces", "recognizes"]
