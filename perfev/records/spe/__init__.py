"""Arm's Statistical Profiling Extension, whose packets become ordinary samples.

The kernel writes no samples for this PMU. The hardware fills an AUX area with packets, and the recorder stores each
copy of it as an AUXTRACE record, here called a piece. ``reader.py`` makes sample records of each piece, and puts them
just before it. From then on they are like any others.
"""
