"""Explains the time of clock samples, from short bursts in which the program was stepped.

The samples say how much time each instruction took, and the bursts say why.

    observation.py   what the tracer saw
    traces.py        the bursts, decoded, with their calls
    regions.py       the loops, and the sampled time of each
    walks.py         the addresses of each load and store, and footprint.py how far they range
    recurrences.py   the instructions whose results come back to them
    selects.py       the branches that a select could replace
    memory.py, sharing.py, control.py, arithmetic.py, vectors.py, calls.py
                     find `Hazard`s in a region: what slows it, and what a fix would change
    pipeline.py      times a trace on a simple core, with and without a hazard
    explanation.py   holds those times against the samples, and divides a region's time among causes
    diagnosis.py     adds all that to the profile, on the user's lines
"""
