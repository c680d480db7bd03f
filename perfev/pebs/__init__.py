"""Large PEBS, in which Intel CPUs buffer many precise samples for each interrupt."""

from perfev.pebs.attribution import reattribute
from perfev.pebs.inspection import Inspection, inspect
from perfev.pebs.judge import check
from perfev.pebs.repair import make_large
from perfev.pebs.verdict import Blocker, Verdict

__all__ = ["Blocker", "Inspection", "Verdict", "check", "inspect", "make_large", "reattribute"]
