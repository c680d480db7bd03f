"""Find two counters that share a cache line. It needs a CPU that samples loads and stores.

python examples/false_sharing.py
"""

import mmap
import multiprocessing

import numpy as np

import perfev
from perfev import mem


def count(counter):
    for _ in range(3_000_000):
        counter[0] += 1


def main(work=count):
    # The planted problem: each process has a counter of its own, but the two are neighbours.
    counters = np.frombuffer(mmap.mmap(-1, 16), np.int64)
    objects = {"first": counters[:1], "second": counters[1:]}
    workers = [multiprocessing.get_context("fork").Process(target=work, args=[each]) for each in objects.values()]
    with perfev.Sampler(mem.loads(), mem.stores(), period=1009) as sampler:
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    lines = mem.contention(sampler.recording, objects)
    print(lines[lines["sharing"] == "false"])


if __name__ == "__main__":
    main()
