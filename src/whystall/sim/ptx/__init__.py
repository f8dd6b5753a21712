"""Executes PTX: each instruction is one array operation over the threads of a batch of blocks."""
