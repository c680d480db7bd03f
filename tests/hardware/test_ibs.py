"""The columns of AMD's IBS, against what the current perf prints for the same made-up registers."""

import io
import re

import pytest

import perfev
from perfev import mem

from support import current_perf, encoding, ibs

COUNT = 300
SIZES = {"4K": 4 << 10, "16K": 16 << 10, "2M": 2 << 20, "1G": 1 << 30}
# perf's label for each column. It leaves a label out where the value means nothing.
OP_NUMBERS = {
    "tag_to_retire": "TagToRetCtr",
    "completion_to_retire": "CompToRetCtr",
    "microcode": "Microcode",
    "branch": "BrnRet",
    "taken": "OpBrnTaken",
    "mispredicted": "OpBrnMisp",
    "is_return": "OpReturn",
    "fused": "BrnFuse",
    "width": "OpMemWidth",
    "locked": "DcLockedOp",
    "misaligned": "DcMisAcc",
    "prefetch": "SwPf",
    "uncached": "DcUcMemAcc",
    "write_combining": "DcWcMemAcc",
    "l1_miss": "DcMiss",
    "l2_miss": "L2Miss",
    "joined_miss": "DcMissNoMabAlloc",
    "open_misses": "OpDcMissOpenMemReqs",
    "miss_latency": "DcMissLat",
    "remote_node": "RmtNode",
    "remote_socket": "RmtSocket",
    "streaming_store": "StrmSt",
    "l1_tlb_miss": "DcL1TlbMiss",
    "l2_tlb_miss": "DcL2TlbMiss",
    "tlb_refill_latency": "TlbRefillLat",
}
OP_ADDRESSES = {"ip": "IbsOpRip", "addr": "IbsDCLinAd", "phys_addr": "IbsDCPhysAd", "target_ip": "IbsBrTarget"}
FETCH_NUMBERS = {
    "completed": "Comp",
    "latency": "Lat",
    "op_cache_miss": "FetchOcMiss",
    "l1_miss": "IcMiss",
    "l2_miss": "L2Miss",
    "l3_miss": "FetchL3Miss",
    "l1_tlb_miss": "L1TlbMiss",
    "l2_tlb_miss": "L2TlbMiss",
    "tlb_refill_latency": "IbsItlbRefillLat",
}
FETCH_ADDRESSES = {"addr": "IbsFetchLinAd", "phys_addr": "IbsFetchPhysAd"}
SOURCES = {
    "Local L3 or other L1/L2 in CCX": "local cache",
    "Local node cache": "local cache",
    "Another CCX cache in the same NUMA node": "near cache",
    "Another CCX cache in a different NUMA node": "far cache",
    "Remote node cache": "remote cache",
    "DRAM": "DRAM",
    "Long-latency DIMM": "long-latency memory",
    "MMIO/Config/PCI/APIC": "I/O",
    "Other": "I/O",
    "Extension Memory": "extension memory",
    "Coherent Memory of a different processor type": "peer memory",
}


def found(pattern, text, convert=int):
    match = re.search(pattern, text)
    return convert(match[1]) if match else None


def printed(text, numbers, addresses):
    row = {name: found(rf"\b{label} +(\d+)", text) for name, label in numbers.items()}
    return row | {name: found(rf"{label}:\t(\w+)", text, lambda at: int(at, 16)) for name, label in addresses.items()}


def without_what_the_driver_distrusts(row, cpu):
    """perf prints these bits whatever they are worth. The rules are those of the kernel's driver."""
    void = []
    if row["uncached"] and row["source"] != "I/O":
        void += "l1_miss", "l2_miss", "miss_latency", "source", "modified", "remote_node"
    if "load" not in row["op"] or row["source"] is None:
        void += "source", "modified", "remote_node"
    if cpu is ibs.ZEN_3:
        void.append("modified")
    return row | dict.fromkeys(void)


def printed_op(text):
    row = printed(text, OP_NUMBERS, OP_ADDRESSES)
    row["op"] = ["other", "load", "store", "load and store"][found(r"LdOp (.)", text) + 2 * found(r"StOp (.)", text)]
    row["source"] = found(r"DataSrc \d+=(.*)", text, SOURCES.get)
    row["modified"] = found(r"CacheHitSt .=(.)", text, lambda state: state == "M")
    row["page_size"] = found(r"DcPageSize +(\S+)", text, SIZES.get)
    if "DcL1TlbHit2M" in text and "DcPhyAddrValid 1" in text and not (row["l1_tlb_miss"] and row["l2_tlb_miss"]):
        level = 2 if row["l1_tlb_miss"] else 1
        hits = [size for size in ("2M", "1G") if f"DcL{level}TlbHit{size} 1" in text] or ["4K"]
        row["page_size"] = SIZES[hits[0]] if len(hits) == 1 else None
    return row


def printed_fetch(text):
    return printed(text, FETCH_NUMBERS, FETCH_ADDRESSES) | {"page_size": found(r"L1TlbPgSz (\w+)B", text, SIZES.get)}


@pytest.mark.native
@pytest.mark.parametrize("name", ["ZEN_2", "ZEN_3", "ZEN_4", "ZEN_5", "LATER"])
def test_every_column_equals_the_dump_of_perf(name, tmp_path):
    path = tmp_path / "perf.data"
    path.write_bytes(ibs.random_file(getattr(ibs, name), COUNT))
    dump = current_perf.output_of("report", "-D", "-i", path)
    samples = perfev.load(path).samples
    for pmu, table, parse, rows in [
        ("op", mem.ibs_op(samples), printed_op, slice(0, None, 2)),
        ("fetch", mem.ibs_fetch(samples), printed_fetch, slice(1, None, 2)),
    ]:
        texts = re.findall(rf"(?s)ibs_{pmu}_ctl:.*?PERF_RECORD_SAMPLE", dump)
        assert len(texts) == COUNT
        expected = list(map(parse, texts))
        if pmu == "op":
            expected = [without_what_the_driver_distrusts(row, getattr(ibs, name)) for row in expected]
        assert list(table[rows]) == expected


@pytest.mark.parametrize(("model", "tells"), [(0x01, False), (0x21, False), (0x50, False), (0x11, True), (0x61, True)])
def test_zen_3_does_not_say_whether_a_line_was_modified(model, tells):
    table = mem.ibs_op(perfev.load(io.BytesIO(ibs.random_file(ibs.Cpu(0x19, model, 0x3FF), COUNT))))
    assert {row["modified"] for row in table if row["source"] == "local cache"} == ({False, True} if tells else {None})


def test_the_rows_of_another_event_are_null():
    table = mem.ibs_op(perfev.load(io.BytesIO(ibs.random_file(ibs.ZEN_4, 20))))
    assert [set(row.values()) for row in table[1::2]] == [{None}] * 20
    assert not table["branch"][1::2].any()


def test_what_is_missing_is_named():
    with pytest.raises(perfev.EventError, match="add raw to fields"):
        mem.ibs_op(perfev.load(io.BytesIO(ibs.random_file(ibs.ZEN_4, 1, sample_type=0))))
    with pytest.raises(perfev.EventError, match="not from AMD's ibs_fetch"):
        mem.ibs_fetch(encoding.decoded([perfev.Attr(sample_type=perfev.SampleType.RAW)], []))
