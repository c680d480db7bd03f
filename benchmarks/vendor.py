"""Finding a vendor's name, in the tables of Sapphire Rapids."""

import os
import shutil
from collections.abc import Iterator

from benchmarks.harness import Lab, Row, Unavailable, benchmark
from tests.vm import cache

_MACHINE = {
    "proc/cpuinfo": "vendor_id: GenuineIntel\ncpu family: 6\nmodel: 143\nstepping: 8",
    "sys/bus/event_source/devices/cpu/type": "4",
    "sys/bus/event_source/devices/cpu/format/event": "config:0-7",
    "sys/bus/event_source/devices/cpu/format/umask": "config:8-15",
}


@benchmark
def lookup(lab: Lab) -> Iterator[Row]:
    tables = os.environ.get("PERFEV_TABLES") or str(cache.location() / "linux-simpmu/tree")
    if not os.path.exists(tables):
        raise Unavailable("it needs PERFEV_TABLES, or `make kernel-source`")
    root, cache_home = lab.folder / "sapphire-rapids", lab.folder / "cache"
    for name, text in _MACHINE.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    script = lab.script(
        f"import os; os.environ['XDG_CACHE_HOME'] = {str(cache_home)!r}; from perfev import Host, parse_event",
        f"parse_event('mem_load_retired.l3_miss', Host({str(root)!r}, tables={os.path.abspath(tables)!r}))",
    )

    def uncached() -> float:
        shutil.rmtree(cache_home, ignore_errors=True)
        return script.seconds()

    first, cached = lab.medians(uncached, script.seconds, rounds=7)
    yield Row("a vendor's name from the cache, with the imports that it takes", "50 ms", cached, 0.05, goal=1)
    yield Row("the same", "with an empty cache", cached, first)
