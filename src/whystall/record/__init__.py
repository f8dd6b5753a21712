"""Runs the user's perf or ncu, with the events that the cause models need."""
