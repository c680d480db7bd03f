"""POWER's in-memory counters for QEMU's PowerNV machine, which has none. See docs/guests.md."""
