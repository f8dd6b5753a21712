"""Checks the timing model against launches that were measured on real GPUs."""
