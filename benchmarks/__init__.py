"""Speed and accuracy, each beside a peer or a baseline. docs/benchmarks.md has the methods."""
