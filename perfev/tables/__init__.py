"""Tables of columns, and how they print and convert. Nothing here is about perf."""
