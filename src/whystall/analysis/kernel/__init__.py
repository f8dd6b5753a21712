"""The report of a GPU kernel: its tree, its lines, and what each wait is for."""
