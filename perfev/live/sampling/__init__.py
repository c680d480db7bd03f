"""Sampler, and the way from its rings to a Recording or a file."""
