"""Trace a command's system calls: python trace_syscalls.py ls /tmp. It needs root and a mounted tracefs."""

import sys
from collections import Counter

import perfev

command = perfev.Command(sys.argv[1:] or ["true"])
# One tracepoint sees every call. Those under syscalls: know names and arguments, but each is slow to close.
with perfev.Sampler("raw_syscalls:sys_enter", "syscalls:sys_enter_write", target=command) as sampler:
    pass

recording = sampler.recording
calls = recording.trace("raw_syscalls:sys_enter")
print(f"{len(calls):,} system calls, {recording.lost:,} lost; the commonest:")
for number, count in Counter(calls["id"].tolist()).most_common(5):
    print(f"{count:8,} x number {number}")
for write in recording.trace("syscalls:sys_enter_write")[:10]:
    print(f"thread {write['tid']} wrote {write['count']} bytes to descriptor {write['fd']}")
