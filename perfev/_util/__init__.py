"""Plumbing that is not about perf."""
