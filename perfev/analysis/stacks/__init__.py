"""The stack of each sample, from what the kernel or the hardware recorded."""
