"""Answers in one step: a profile, counts by region, and comparisons."""
