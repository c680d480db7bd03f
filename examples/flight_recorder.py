"""Keep only the latest samples, at no cost for draining, and look at them when a request turns out slow."""

import time

import perfev


def serve(request: int) -> None:
    deadline = time.thread_time() + (0.08 if request == 150 else 0.001)
    while time.thread_time() < deadline:
        pass


with perfev.Sampler("task-clock", frequency=1000, overwrite=True, ring_size=8192, clock="monotonic") as sampler:
    for request in range(200):
        began, began_cpu = time.monotonic_ns(), time.thread_time()
        serve(request)
        if time.thread_time() - began_cpu > 0.05:
            snapshot = sampler.snapshot()
            during = snapshot.select(snapshot.samples["time"] >= began)
            perfev.save(during, "slow-request.data")
            print(f"request {request} was slow: its {len(during.samples)} samples are in slow-request.data")
