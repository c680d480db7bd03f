"""Writes a file of one kind, with whichever perfev is found first: write_files.py KIND PATH"""

import gzip
import lzma
import mmap
import os
import subprocess
import sys

import perfev

FIELDS = "ip,tid,time,addr,cpu,period,callchain,data_page_size,regs_user,stack_user,read"


def touch_pages(count=500):
    memory = mmap.mmap(-1, count * mmap.PAGESIZE, mmap.MAP_SHARED)
    for offset in range(0, len(memory), mmap.PAGESIZE):
        memory[offset] = 1


def faults(**keywords):
    with perfev.Sampler("{minor-faults:u,major-faults:u}", fields=FIELDS, stack_size=256, **keywords) as sampler:
        touch_pages()
    return sampler


def compressed(module, path):
    with module.open(path, "wb") as file:
        perfev.save(faults(clock="monotonic").recording, file)


def piped(path):
    argv = [sys.executable, "-m", "perfev", "record", "-q", "-g", "-e", "minor-faults:u", "-c1", "-o", "-", "true"]
    with open(path, "wb") as file:
        file.write(subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout)


def tracepoints(path):
    with perfev.Sampler("syscalls:sys_enter_write", "task:task_rename", output=path), open(os.devnull, "wb", 0) as null:
        for size in range(200):
            null.write(bytes(size))
        with open("/proc/self/comm", "w") as name:
            name.write("renamed")


WRITERS = {
    "plain": lambda path: faults(output=path),
    "saved": lambda path: perfev.save(faults().recording, path),
    "with_loss": lambda path: perfev.save(faults(max_bytes=1 << 16).recording, path),
    "gzip": lambda path: compressed(gzip, path),
    "xz": lambda path: compressed(lzma, path),
    "piped": piped,
    "tracepoints": tracepoints,
}
WRITERS[sys.argv[1]](sys.argv[2])
