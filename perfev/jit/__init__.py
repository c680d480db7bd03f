"""The names that run-time compilers give their code: perf maps, jitdump files, and the copies that recordings keep.

Sampling uses this package too, so nothing in it imports NumPy.
"""
