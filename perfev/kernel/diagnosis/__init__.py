"""From an errno to its cause on this machine, and the remedy."""
