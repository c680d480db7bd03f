"""Runs the tests in emulated machines, on the PMU drivers of their kernels. See docs/guests.md."""
