"""The tree as a picture: causes, then their lines and indicators, then advice."""
