"""A profile that goes to a file takes no more memory the longer it runs."""

import os
import time

import pytest

import perfev

from support import LONG
from support.pythons import needs_python_frames
from support.workload import Pages

DEPTH = 100


def deep(depth):
    return deep(depth - 1) if depth else Pages(50).touch()


@needs_python_frames
@pytest.mark.timeout(7200)
def test_memory_stays_flat_with_output(tmp_path, resident_bytes):
    """Each sample has over 800 bytes of stack, so keeping them would show in a second."""
    seconds = float(os.environ.get("PERFEV_SOAK_SECONDS", 600 if LONG else 2))
    resident, end = [], time.monotonic() + seconds
    with perfev.profile("minor-faults:u", target=perfev.Thread(), output=tmp_path / "long.data") as profile:
        while time.monotonic() < end or len(resident) < 40:
            # The backlog keeps the size that it needed in the unwinder's longest stall, so that is kept short.
            for _ in range(10):
                deep(DEPTH)
                profile._sampler.flush()
            resident.append(resident_bytes())
            time.sleep(seconds / 1000)  # so that even a long run has a file of under 1 GB
    quarter = len(resident) // 4
    growth = min(resident[-quarter:]) - min(resident[quarter : 2 * quarter])
    size = (tmp_path / "long.data").stat().st_size
    count = sum(len(batch.samples) + batch.lost for batch in perfev.stream(tmp_path / "long.data"))
    print(f"{count:,} samples in {size >> 20} MiB; resident memory grew by {growth >> 10} KiB")
    assert count >= 500 * len(resident) and size > 16 << 20
    assert growth < 4 << 20
