"""What changed between two runs: in time, by cause and by place."""
