"""Metrics: formulas over counts."""
