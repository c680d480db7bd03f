"""Large PEBS, in which Intel CPUs buffer many precise samples for each interrupt."""

from perfev.pebs.attribution import reattribute
from perfev.pebs.judge import check
from perfev.pebs.repair import make_large
from perfev.pebs.verdict import Blocker, Verdict

__all__ = ["Blocker", "Verdict", "check", "make_large", "reattribute"]
