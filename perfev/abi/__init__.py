"""Plain values that mirror the kernel's ABI."""
