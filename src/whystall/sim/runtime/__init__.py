"""Builds a CUDA program, and runs it against a stand-in for the CUDA runtime."""
