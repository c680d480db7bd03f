"""From a mapping and an address in it to a name."""
