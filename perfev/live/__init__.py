"""Counters and Sampler, and attaching them to a target."""
