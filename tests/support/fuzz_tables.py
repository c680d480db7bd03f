"""The fuzz target for the vendors' tables, and for what perf prints of them."""

import contextlib
import json

import perfev
from perfev.events.terms import encode_terms
from perfev.events.vendor import installed_perf
from perfev.events.vendor.cpus import CpuId
from perfev.events.vendor.index import Index
from perfev.events.vendor.reading import read_index


class _TablesInMemory:
    def __init__(self, files):
        self.source, self.stamps = "fuzz", {}
        self.read = files.__getitem__
        self.names = lambda architecture: list(files)


def check(data, host):
    """The data is a mapfile, a file of standard events and a model's table, with NULs between them."""
    contents = [*data.split(b"\0", 2), b"[]", b"[]"][:3]
    pmu = host.pmus["cpu_core"]
    for cpu in CpuId("x86", "GenuineIntel-6-8F-8"), CpuId("arm64", "0x00000000410fd490"):
        names = [f"{cpu.architecture}/{name}" for name in ("mapfile.csv", "standard.json", "m/table.json")]
        with contextlib.suppress(perfev.EventError):
            index = read_index(_TablesInMemory(dict(zip(names, contents, strict=True))), cpu)
            assert Index(*json.loads(json.dumps(index))).events() == index.events()
            for event in index.events():
                with contextlib.suppress(perfev.EventError):
                    encode_terms(pmu, event.terms_for(pmu), host)
    for parse in installed_perf._from_text, installed_perf._from_json:
        with contextlib.suppress(perfev.EventError):
            entries = list(parse(contents[2].decode("utf-8", "replace")))
            assert all(event.period >= 0 for event in map(installed_perf._event, entries) if event)
            assert len(installed_perf._metrics(entries, False)) <= len(entries)


def seeds():
    event = {"EventName": "A.B", "EventCode": "0xb7, 0xbb", "MSRIndex": "0x3F6", "MSRValue": "0x80", "PEBS": "2"}
    event |= {"ScaleUnit": "6.1e-5MiB", "SampleAfterValue": "503", "Filter": "config1=0x1", "BriefDescription": "A"}
    tables = [
        json.dumps([event, {"ArchStdEvent": "a.b"}, {"MetricName": "m", "MetricExpr": "A.B"}]),
        json.dumps([event | {"Encoding": "cpu/event=0x1,period=0x10/"}]),
        "cache:\n  a.b   \n       [Some (Must be precise)\n        Unit: cpu]\n        cpu/event=0x1,period=0x10/ \n",
    ]
    mapfiles = "GenuineIntel-6-(8F|[[:xdigit:]]),v1,m,core", "#\n0x00000000410fd490,v1,m,core"
    return [f"{mapfile}\0{json.dumps([event])}\0{table}".encode() for mapfile in mapfiles for table in tables]
