"""mem.contention, and its totals beside perf's."""

import pickle
import random
import re

import pytest

import perfev
from perfev import mem
from perfev.analysis.memory.cache_counts import PERF_LABELS
from perfev.frontends import cli

from support import CORPUS, current_perf, needs
from support.accesses import (
    CODE,
    DATA,
    HITM,
    L1_LOAD,
    L1_STORE,
    LOAD,
    LOCKED,
    MISSED_STORE,
    PEER,
    RAM_LOAD,
    REMOTE_HITM,
    STORE,
    Accesses,
)
from support.programs import run


def rows(table, names):
    return [tuple(row[name] for name in names.split()) for row in table]


def fight(script, first, second, times=1, source=HITM):
    """Each side is a pid, a tid and an address, with perhaps a physical one. It stores there, and loads from there."""
    for pid, tid, address, *physical in first, second:
        keywords = {"tid": tid, "phys": physical[0] if physical else 0, "times": times}
        script.access(pid, address, MISSED_STORE, ip=CODE + 1, **keywords)
        script.access(pid, address, source, ip=CODE + 2, latency=100 + tid, **keywords)
    return script


def test_true_and_false_sharing():
    script = Accesses(7)
    fight(script, (7, 8, DATA), (7, 9, DATA + 8), times=5)
    fight(script, (7, 8, DATA + 64 + 4), (7, 9, DATA + 64 + 4), times=4, source=REMOTE_HITM)
    fight(script, (7, 8, DATA + 128), (7, 9, DATA + 128), times=3, source=PEER).access(7, DATA + 160, HITM, tid=10)
    script.access(7, DATA + 192, HITM, tid=8, times=2).access(7, DATA + 200, HITM, tid=9)
    script.access(7, DATA + 256, HITM | LOCKED, tid=8).access(7, DATA + 256, HITM | LOCKED, tid=9)
    fight(script, (7, 8, DATA + 320), (7, 9, DATA + 320), source=L1_LOAD)
    lines = mem.contention(script.recording(), {"counters": range(DATA, DATA + 64)})
    assert rows(lines, "object address sharing contended hitm local_hitm remote_hitm peer stores readers writers") == [
        ("counters", DATA, "false", 10, 10, 10, 0, 0, 10, 2, 2),
        ("[anon]", DATA + 64, "true", 8, 8, 0, 8, 0, 8, 2, 2),
        ("[anon]", DATA + 128, "both", 7, 1, 1, 0, 6, 6, 3, 2),
        ("[anon]", DATA + 192, "unknown", 3, 3, 3, 0, 0, 0, 2, 0),
        ("[anon]", DATA + 256, "true", 2, 2, 2, 0, 0, 0, 2, 2),
    ]
    assert rows(lines, "mean_latency share")[::3] == [(108.5, 10 / 30), (None, 3 / 30)]
    assert rows(lines[lines["sharing"] == "false"].accesses, "offset object_offset tid ip dso loads stores") == [
        (0, 0, 8, CODE + 1, "program", 0, 5),
        (0, 0, 8, CODE + 2, "program", 5, 0),
        (8, 8, 9, CODE + 1, "program", 0, 5),
        (8, 8, 9, CODE + 2, "program", 5, 0),
    ]
    assert "counters+8" in repr(lines) and repr(pickle.loads(pickle.dumps(lines))) == repr(lines)
    assert rows(mem.contention(script.recording(), line_size=128), "address contended")[0] == (DATA, 18)
    assert mem.contention(script.recording(arch="ppc64le")).line_size == 128


def test_processes_meet_at_a_physical_address():
    script = fight(Accesses(7, 8), (7, 7, DATA, 0x5000), (8, 8, DATA + 0x3008, 0x5008))
    script.access(8, DATA + 0x3010, L1_STORE)  # the kernel did not find this one's page
    script.access(8, DATA, HITM, phys=0x9000)
    lines = mem.contention(script.recording())
    assert rows(lines, "phys_addr sharing processes stores") == [(0x5000, "false", 2, 3), (0x9000, "unknown", 1, 0)]


def test_without_physical_addresses_only_shared_mappings_and_the_kernel_meet():
    script, kernel = Accesses(7, 8), 0xFFFF_8000_0000_0000
    script.memory(7, 0x10000, 0x4000, "/dev/zero (deleted)", inode=1, shared=True)
    script.memory(8, 0x20000, 0x2000, "/dev/zero (deleted)", 0x2000, inode=1, shared=True)
    script.memory(8, 0x10000, 0x4000, "/dev/zero (deleted)", inode=2, shared=True)
    fight(script, (7, 7, 0x12000), (8, 8, 0x20000), times=3).access(8, 0x12000, L1_STORE)
    fight(script, (7, 7, kernel), (8, 8, kernel + 8), times=2)
    fight(script, (7, 7, DATA), (8, 8, DATA))
    script.comm(7, "next", exec=True).memory(7, DATA, 0x1000).access(7, DATA, L1_STORE)
    assert rows(mem.contention(script.recording()), "kind sharing processes stores") == [
        ("anonymous", "true", 2, 6),
        ("kernel", "false", 2, 4),
        ("anonymous", "unknown", 1, 1),
        ("anonymous", "unknown", 1, 1),
    ]


@pytest.mark.parametrize(
    ("source", "note"),
    [(L1_STORE, "only loads show"), (LOAD, "do not say whether"), (HITM, "sample stores too"), (RAM_LOAD, ": none")],
)
def test_the_title_says_what_the_samples_cannot_show(source, note):
    assert note in repr(mem.contention(Accesses(7).access(7, DATA, source).recording()))


def test_bad_input():
    with pytest.raises(perfev.EventError, match="none of these samples is of a load or a store"):
        mem.contention(Accesses(7).access(7, DATA, 1).recording())
    with pytest.raises(perfev.EventError, match="line_size is a power of two"):
        mem.contention(Accesses(7).recording(), line_size=48)


def random_accesses():
    """Any bits at all in data_src."""
    rng, script = random.Random(1), Accesses(7, 8)
    for _ in range(3000):
        source = rng.getrandbits(46) & ~31 | rng.choice([LOAD, LOAD, STORE, 1])
        address = rng.choice([0, DATA + rng.randrange(4096)])
        script.access(rng.choice([7, 8]), address, source, tid=rng.randrange(20, 24), latency=rng.randrange(500))
    return script


def planted_accesses():
    rng, script = random.Random(2), Accesses(7, 8)
    for _ in range(4000):
        source = rng.choice([HITM, HITM | LOCKED, REMOTE_HITM, L1_LOAD, RAM_LOAD, L1_STORE, MISSED_STORE])
        script.access(rng.choice([7, 8]), DATA + int(rng.expovariate(1 / 200)), source, latency=50)
    return script


def report_of_perf(path, *options, perf=("perf",)):
    text = run(*perf, "c2c", "report", "--stdio", "--no-source", "-i", path, *options)
    # One label comes again for the shared lines alone. The first counts.
    found = re.findall(r"^  (\S.*?) +: +(\d+)$", text, re.MULTILINE)
    return text, {label: int(count) for label, count in reversed(found)}


@needs("program:perf")
@pytest.mark.parametrize("source", ["random", "planted", pytest.param("corpus", marks=needs("corpus"))])
def test_the_totals_are_perfs(source, tmp_path):
    if source == "corpus":
        path = CORPUS / "perfdata/google+perf_data_converter/perf.data.weight_struct"
    else:
        path = (random_accesses if source == "random" else planted_accesses)().save(tmp_path / "perf.data")
    totals = mem.contention(perfev.load(path)).totals
    _, expected = report_of_perf(path, "--stats")
    assert totals == {name: expected[label] for name, label in PERF_LABELS.items()}
    assert source != "random" or all(totals.values())


def test_the_current_perf_differs_only_by_a_hitm_in_l2(tmp_path):
    path = random_accesses().save(tmp_path / "perf.data")
    recording = perfev.load(path)
    words = recording.samples["data_src"][recording.samples["addr"] != 0]
    hitm_in_l2 = PEER & ~(2 << 38) | 16 << 19
    moved = int((words & hitm_in_l2 == hitm_in_l2).sum())
    totals = dict(mem.contention(recording).totals)
    for name, sign in ("l2_hits", -1), ("llc_hits", 1), ("local_hitm", 1):
        totals[name] += sign * moved
    _, expected = report_of_perf(path, "--stats", perf=current_perf.command())
    assert moved and totals == {name: expected[label] for name, label in PERF_LABELS.items()}


@needs("program:perf")
@pytest.mark.parametrize("display", ["tot", "lcl", "rmt"])
def test_the_lines_are_perfs(display, tmp_path, capsys):
    path = planted_accesses().save(tmp_path / "perf.data")
    text, expected = report_of_perf(path, "-d", display)
    assert cli.main(["c2c", "report", "--stdio", "-d", display, "-i", str(path)]) == 0
    report = capsys.readouterr().out
    printed = re.findall(r"^([A-Z].*?)  +([\d,]+)$", report, re.MULTILINE)
    assert len(printed) == len(PERF_LABELS) + 5 and expected["Total Shared Cache Lines"] > 20
    assert {label: int(count.replace(",", "")) for label, count in printed}.items() <= expected.items()

    # After the address come the node, a count of pages and a share. Then all, local and remote HITMs, and so on.
    table = text.partition("Distribution Pareto")[0]
    pattern = r"^ +\d+ +(0x[0-9a-f]+) +\S+ +\d+ +\S+% +(\d+) +(\d+) +(\d+) +\d+ +(\d+) +(\d+) "
    theirs = [tuple(int(cell, 0) for cell in row) for row in re.findall(pattern, table, re.MULTILINE)]
    ours = rows(mem.contention(perfev.load(path)), "address hitm local_hitm remote_hitm loads stores")
    assert len(theirs) > 20 and set(theirs) <= set(ours)
    shown = re.findall(r"^line \d+ at (0x\w+)$", report, re.MULTILINE)
    assert sorted(int(address, 16) for address in shown) == sorted(row[0] for row in theirs)
