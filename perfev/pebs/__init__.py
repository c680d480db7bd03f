"""Large PEBS, in which Intel CPUs buffer many precise samples for each interrupt. Nothing here opens an event."""

from perfev.pebs.attribution import reattribute
from perfev.pebs.judge import check, make_large
from perfev.pebs.verdict import Blocker, Verdict

__all__ = ["Blocker", "Verdict", "check", "make_large", "reattribute"]
