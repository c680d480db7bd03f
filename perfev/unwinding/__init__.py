"""Finding the callers in a copy of a stack: what the unwinder in C is handed. Sampling uses it, so it has no NumPy."""
