"""What perf reads in the files that perfev writes of memory samples and of the LBR."""

from vm.simpmu import cpu
from vm.simpmu.cpu import Source
from vm.x86.common import Page, perf, record

import perfev
from perfev import mem

PERIOD = 200


def saved(folder, recording):
    perfev.save(recording, folder / "perf.data")
    return folder / "perf.data"


def test_loads(tmp_path):
    page = Page()
    steps = [
        cpu.load(cpu.IP, page.address, Source.L2, latency=14, events=PERIOD),
        cpu.load(cpu.IP, page.address + 64, Source.RAM, latency=300, events=PERIOD),
    ]
    path = saved(tmp_path, record(mem.loads(), steps, period=PERIOD))
    near, far = perf("script", "-i", path, "-F", "addr,data_src,weight").splitlines()
    assert (near.split()[0], near.split()[-1], "L2" in near) == (f"{page.address:x}", "14", True)
    assert (far.split()[0], far.split()[-1], "RAM" in far) == (f"{page.address + 64:x}", "300", True)


def test_branch_stacks(tmp_path):
    program = cpu.program()
    branches = program.calls() + program.loop(2, cycles=5)
    recording = record("cycles:upp", [*branches, cpu.instruction(events=PERIOD)], period=PERIOD, branches="any,u")
    entries = [entry.split("/") for entry in perf("script", "-i", saved(tmp_path, recording), "-F", "brstack").split()]
    assert [(int(entry[0], 16), int(entry[1], 16), int(entry[5])) for entry in entries] == [
        (step.ip, step.target, step.cycles) for step in reversed(branches)
    ]


def test_call_stacks_are_reported_as_stacks_and_not_as_branches(tmp_path):
    program = cpu.program()
    steps = [*program.calls(), cpu.instruction(program.loop_start, events=PERIOD)]
    keywords = {"period": PERIOD, "branches": "call_stack,u", "fields": "ip,tid,time,period,callchain"}
    path = saved(tmp_path, record("cycles:u", steps, track="mmap,comm", **keywords))
    report = perf("report", "-i", path, "--stdio", "--no-children", "-g", "folded,0,caller,count")
    assert "Source Symbol" not in report
    assert "1 outer;middle;inner" in report


def test_call_graph_lbr_gives_the_same_stack_as_perf(tmp_path):
    program = cpu.program()
    steps = [*program.calls(), cpu.instruction(program.loop_start, events=PERIOD)]
    recording = record("cycles:u", steps, period=PERIOD, call_graph="lbr", track="mmap,comm")
    samples = perfev.symbolize(recording)
    assert samples.frames[samples["stack"][0]]["symbol"].tolist() == ["inner", "middle", "outer"]
    report = perf("report", "-i", saved(tmp_path, recording), "--stdio", "--no-children", "-g", "folded,0,caller,count")
    assert "1 outer;middle;inner" in report
