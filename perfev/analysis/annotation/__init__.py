"""The source of a function, with the share of each line."""
