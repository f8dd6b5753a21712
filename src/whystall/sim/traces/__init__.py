"""Reads the instruction traces that Accel-Sim's NVBit tracer records on a GPU."""

from whystall.sim.traces.listing import read_traces, recognizes

__all__ = ["read_traces", "recognizes"]
