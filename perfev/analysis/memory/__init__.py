"""Data addresses: what the page tables say now, and totals by page, node, mapping, object and cache line."""
