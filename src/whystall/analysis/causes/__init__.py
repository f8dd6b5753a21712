"""The tree of causes, for any device that has a cause model."""
