"""Counters, and the counts that it gives."""
