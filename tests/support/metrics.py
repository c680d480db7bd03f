"""Made-up machines with tables of metrics, and values from made-up counts."""

import json

import perfev
from perfev.metrics.plan import plan_metrics
from perfev.metrics.reading import values_of

from support.hosts import MadeUpMachine

INTEL_FORMAT = {"event": "config:0-7", "umask": "config:8-15", "cmask": "config:24-31", "any": "config:21"}
CATEGORIES = "retiring", "bad-spec", "fe-bound", "be-bound"
TOP_DOWN_EVENTS = {"slots": "event=0,umask=4"}
TOP_DOWN_EVENTS |= {f"topdown-{name}": f"event=0,umask={0x80 + number}" for number, name in enumerate(CATEGORIES)}
TIME = 1000


def write_tables(folder, entries):
    """Tables that fit any x86 CPU."""
    (folder / "x86/model").mkdir(parents=True)
    (folder / "x86/mapfile.csv").write_text("Family-model,Version,Filename,EventType\n.*,v1,model,core\n")
    (folder / "x86/model/all.json").write_text(json.dumps(entries))
    return folder


def x86_machine(root):
    cpuinfo = "vendor_id : GenuineIntel\ncpu family : 6\nmodel : 1\nstepping : 0"
    return MadeUpMachine(root).write("proc/cpuinfo", cpuinfo).packages([0, 1])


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
