"""One ``data_src`` word."""

import operator
from dataclasses import dataclass

# The shift and width of each part of perf_mem_data_src. As a number it is the same in either byte order.
_PARTS = {
    "op": (0, 5),
    "lvl": (5, 14),
    "snoop": (19, 5),
    "lock": (24, 2),
    "dtlb": (26, 7),
    "lvl_num": (33, 4),
    "remote": (37, 1),
    "snoopx": (38, 2),
    "blk": (40, 3),
    "hops": (43, 3),
    "region": (46, 5),
}
_NOT_AVAILABLE, _HIT, _MISS, _LOCKED = 1, 2, 4, 2
_OPS = {2: "load", 4: "store", 8: "prefetch", 16: "exec"}
_SNOOPS = {2: "none", 4: "hit", 8: "miss", 16: "hitm", 32: "fwd", 64: "peer"}  # snoopx continues snoop
_TLBS = {8: "L1", 16: "L2", 32: "walker", 64: "fault"}
_BLOCKS = {2: "data", 4: "address"}
_L3, _LOCAL_RAM, _REMOTE_RAM, _REMOTE_CACHE, _ONE_HOP, _TWO_HOPS = 0x40, 0x80, 0x300, 0xC00, 0x500, 0xA00
_LEVEL_BITS = {0x8: "L1", 0x10: "LFB", 0x20: "L2", _L3: "L3", 0x1000: "I/O", 0x2000: "uncached"}
# By mem_lvl_num, from the core outwards.
LEVELS = {
    7: "L0",
    1: "L1",
    12: "LFB",
    2: "L2",
    5: "L2 MHB",
    3: "L3",
    4: "L4",
    11: "cache",
    6: "memory-side cache",
    13: "RAM",
    14: "PMEM",
    9: "CXL",
    10: "I/O",
    8: "uncached",
}
_REGIONS = dict(
    enumerate(["reserved", "local shared", "local unshared", "other I/O", "other shared", "other unshared", "MMIO"], 1)
) | {8 + number: f"memory {number}" for number in range(8)}


def _named(bits: int, names: dict[int, str], joint: str = " or ") -> str | None:
    return joint.join(name for bit, name in names.items() if bits & bit) or None


def _outcome(bits: int) -> bool | None:
    return {_HIT: True, _MISS: False}.get(bits & (_HIT | _MISS))


@dataclass(frozen=True, repr=False)
class DataSource:
    """What a sample's ``data_src`` says about one access. Whatever the hardware did not say is None.

    :param value: the sample's ``data_src``.

    Example::

        source = mem.DataSource(sample.data_src)
        print(source.level, source.hit, source.tlb)
    """

    value: int

    def __post_init__(self) -> None:
        if self.value is None:
            raise TypeError("this sample has no data_src; add it to fields, or sample mem.loads()")
        object.__setattr__(self, "value", operator.index(self.value))
        if not 0 <= self.value < 1 << 64:
            raise ValueError(f"data_src is an unsigned number of 64 bits, not {self.value}")

    @property
    def op(self) -> str | None:
        """One of "load", "store", "prefetch" and "exec"."""
        return _named(self._part("op"), _OPS)

    @property
    def level(self) -> str | None:
        """The level that :attr:`hit` speaks of, such as "L1", "LFB", "L3" or "RAM"; "cache" is any cache."""
        bits = self._part("lvl")
        if bits & (_LOCAL_RAM | _REMOTE_RAM):  # first, as Intel's driver numbers some remote RAM as L3
            return "RAM"
        if numbered := LEVELS.get(self._part("lvl_num")):
            return numbered
        return "cache" if bits & _REMOTE_CACHE else _named(bits, _LEVEL_BITS)

    @property
    def hit(self) -> bool | None:
        """False means that the data was somewhere beyond :attr:`level`."""
        return _outcome(self._part("lvl"))

    @property
    def remote(self) -> bool | None:
        """Whether the level belongs to another core or node."""
        bits = self._part("lvl")
        if self._part("remote"):
            return True
        if self.level is None or (bits & _L3 and bits & _REMOTE_CACHE):  # AMD before Zen 4 cannot tell those apart
            return None
        return bool(bits & (_REMOTE_RAM | _REMOTE_CACHE))

    @property
    def hops(self) -> int | None:
        """0 is another core, 1 another node, 2 another socket and 3 another board.

        A driver that does not fill ``mem_hops`` gives only 1 or 2, for near and far.
        """
        if number := self._part("hops"):
            return number - 1
        if not self.remote:
            return None
        if self._part("lvl") & _TWO_HOPS:
            return 2
        return 1 if self._part("lvl") & _ONE_HOP else None

    @property
    def snoop(self) -> str | None:
        """One of "none", "hit", "miss", "hitm" (another core had modified the line), "fwd" and "peer", or "a or b"."""
        return _named(self._part("snoop") | self._part("snoopx") << 5, _SNOOPS)

    @property
    def tlb(self) -> str | None:
        """What :attr:`tlb_hit` speaks of: "L1", "L2", "L1 or L2", "walker" or "fault"."""
        return _named(self._part("dtlb"), _TLBS)

    @property
    def tlb_hit(self) -> bool | None:
        """Whether the address was found in :attr:`tlb`."""
        return _outcome(self._part("dtlb"))

    @property
    def locked(self) -> bool | None:
        """Whether it was an atomic instruction."""
        bits = self._part("lock")
        if bits & _LOCKED:
            return True
        return None if bits & _NOT_AVAILABLE or not self.value else False

    @property
    def blocked(self) -> str | None:
        """Why a load waited for an earlier store: "data", "address" or "data and address"."""
        return _named(self._part("blk"), _BLOCKS, " and ")

    @property
    def region(self) -> str | None:
        """The kind of memory region, such as "local shared" or "memory 0"."""
        number = self._part("region")
        return _REGIONS.get(number, f"region {number}") if number else None

    @property
    def where(self) -> str:
        """Level, hit and remoteness as one label: "L2", "remote RAM", "L1 miss" or "unknown"."""
        if self.level is None:
            return "unknown"
        label = f"remote {self.level}" if self.remote else self.level
        return f"{label} miss" if self.hit is False else label

    def _part(self, name: str) -> int:
        shift, width = _PARTS[name]
        return self.value >> shift & (1 << width) - 1

    def __int__(self) -> int:
        return self.value

    def __repr__(self) -> str:
        outcome = {True: "hit", False: "miss", None: None}[self.tlb_hit]
        notes = {
            "hops": self.hops,
            "snoop": self.snoop,
            "TLB": " ".join(filter(None, [self.tlb, outcome])) or None,
            "blocked by": self.blocked,
            "region": self.region,
        }
        words = [self.op, self.where, *(f"{name} {note}" for name, note in notes.items() if note is not None)]
        if self.locked:
            words.append("locked")
        return f"<DataSource: {', '.join(filter(None, words))}>"
