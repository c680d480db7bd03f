"""Opening a plan on a target: its threads, a command, CPUs or a cgroup."""
