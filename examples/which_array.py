"""Which array causes the page faults, and would huge pages help it? It needs no hardware PMU.

python examples/which_array.py
"""

import mmap

import numpy as np

import perfev
from perfev import mem

SIZE = 32 << 20

fields = ["tid", "time", "addr", "data_page_size"]
with perfev.Sampler("minor-faults", fields=fields, track="mmap,mmap_data,comm,task") as sampler:
    inputs = np.ones(SIZE, np.uint8)
    # The planted problem: NumPy asks for huge pages for its own arrays, but this one's memory comes from elsewhere.
    memory = mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    scratch = np.frombuffer(memory, np.uint8)
    np.add(inputs, 1, out=scratch)
    outputs = scratch * 2

arrays = {"inputs": inputs, "scratch": scratch, "outputs": outputs}
print(mem.by_object(sampler.recording, arrays)[:3], end="\n\n")
print(mem.huge_page_gains(sampler.recording, arrays))
