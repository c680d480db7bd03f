"""perfev's speed and memory, as ratios beside a peer in one run: `make bench`. See `harness` for how to add a row."""
