"""Made-up machines with tables of metrics, and values from made-up counts."""

import perfev
from perfev.metrics.plan import plan_metrics
from perfev.metrics.reading import values_of

from support import vendors
from support.hosts import MadeUpMachine

INTEL_FORMAT = {"event": "config:0-7", "umask": "config:8-15", "cmask": "config:24-31", "any": "config:21"}
CATEGORIES = "retiring", "bad-spec", "fe-bound", "be-bound"
TOP_DOWN_EVENTS = {"slots": "event=0,umask=4"}
TOP_DOWN_EVENTS |= {f"topdown-{name}": f"event=0,umask={0x80 + number}" for number, name in enumerate(CATEGORIES)}
_HALVES = "heavy-ops", "br-mispredict", "fetch-lat", "mem-bound"
LEVEL_2_EVENTS = {f"topdown-{name}": f"event=0,umask={0x84 + number}" for number, name in enumerate(_HALVES)}
TIME = 1000


def write_tables(folder, entries):
    """Tables that fit any x86 CPU."""
    return vendors.write_tables(folder, {"x86/mapfile.csv": ".*,v1,model,core\n", "x86/model/all.json": entries})


def x86_machine(root):
    return MadeUpMachine(root).write("proc/cpuinfo", vendors.x86_cpuinfo("GenuineIntel", 6, 1)).packages([0, 1])


def host_of(machine, entries=()):
    return perfev.Host(machine.root, tables=write_tables(machine.root / "tables", list(entries)))


def metric(name, expression, **more):
    return {"MetricName": name, "MetricExpr": expression, **more}


def plan(host, *metrics, target=None):
    return plan_metrics(metrics, target or perfev.Thread(), host)


def groups(planned):
    """The names in each group, in no order."""
    return sorted(sorted(event.name for event in group.events) for group in planned.groups)


def read(planned, counted, seconds=1.0):
    """``counted`` gives each event's raw count, or that and the part of TIME for which it ran."""
    counts = {}
    for event in (event for group in planned.groups for event in group.events):
        found = 0 if event.name == planned.clock else counted[event.name.partition("#")[0]]
        raw, running = found if isinstance(found, tuple) else (found, TIME)
        value = raw * event.scale * TIME / running if running else None
        scope = perfev.Scope.SHARED if event.encodings[0].shared else perfev.Scope.TASK
        counts[event.name] = perfev.Count(event.name, raw, TIME, running, "", False, scope, value)
    return values_of(planned, counts, seconds)
