"""A simulated x86 PMU under the kernel's own drivers. kernel.py builds it, and tests drive it through cpu.py."""
