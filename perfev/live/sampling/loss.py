"""How many records an event has lost."""

from perfev.errors import NotCountedError, warn
from perfev.kernel.fd import PerfFd


def lost_by(fd: PerfFd) -> int:
    try:
        reading = fd.read()
    except NotCountedError:
        warn(f"{fd.name} is pinned and lost its counter, so it has stopped sampling")
        return 0
    if reading.members:
        own_id = fd.id()
        reading = next((member for member in reading.members if member.id == own_id), reading)
    return reading.lost or 0
