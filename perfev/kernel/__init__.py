"""Descriptors, rings and the drain thread. Every perf system call is made here."""
