"""The timing model: one SM, over L1, L2 and DRAM."""
