"""Find out when, and by which thread, one item of an array is written."""

import threading

import numpy as np

import perfev

balances = np.zeros(100, np.int64)


def transfer(account: int, times: int) -> None:
    for _ in range(times):
        balances[account] += 1


threads = [threading.Thread(target=transfer, args=work, name=f"transfer{work}") for work in [(41, 9), (42, 3), (42, 2)]]
with perfev.Sampler(perfev.watch(balances[42:43], access="w")) as sampler:
    for thread in threads:
        thread.start()
        thread.join()

names = {thread.native_id: thread.name for thread in threads}
for sample, moment in zip(sampler.recording.samples, sampler.recording.wall_time(), strict=True):
    print(f"{moment} written by {names[sample.tid]}, before the instruction at {sample.ip:#x}")
