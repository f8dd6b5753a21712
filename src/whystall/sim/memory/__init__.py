"""Device memory, and what accesses to it cost."""
