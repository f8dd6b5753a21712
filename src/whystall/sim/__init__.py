"""Runs CUDA kernels on the CPU, counts what their instructions do, and models how long they take.

ptx (executes)  ─┐                 ┌─▶ memory (sectors, banks, L2) ─┐
                 ├─▶ the stream ───┤                                ├─▶ Profile
traces (replays) ┘                 └─▶ timing (one SM)             ─┘
"""
