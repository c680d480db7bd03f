"""perf.data to and from a Recording."""
