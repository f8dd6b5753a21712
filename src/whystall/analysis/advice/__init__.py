"""What to change, and what that would gain."""
