"""What sysfs, procfs and tracefs say."""

from perfev.host.machine import Host
from perfev.host.pmu import Pmu

__all__ = ["Host", "Pmu"]
