"""Count the calls that some Python code makes to a function of the C library. It needs root."""

import os

import perfev

getppid = perfev.uprobe("libc.so.6", "getppid")
with perfev.Counters(getppid) as counters:
    for _ in range(1000):
        os.getppid()

print(f"getppid was called {counters.read()[getppid.name].value:,} times")
