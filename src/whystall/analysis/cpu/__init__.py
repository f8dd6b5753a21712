"""The top-down tree of a program on a CPU, from its events."""
