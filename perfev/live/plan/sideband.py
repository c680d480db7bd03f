"""The dummy event that carries a Sampler's sideband records, so that their loss is counted apart."""

from collections.abc import Iterable, Sequence

from perfev._util.text import did_you_mean
from perfev.abi.attr import Attr
from perfev.abi.enums import ReadFormat, SampleType
from perfev.errors import EventError
from perfev.events.syntax import key
from perfev.kernel.syscall import DUMMY

DEFAULT_TRACK = ("mmap", "comm", "task")
_BITS = {
    "mmap": ("mmap", "mmap2", "build_id"),
    "mmap-data": ("mmap_data", "mmap2", "build_id"),
    "comm": ("comm", "comm_exec"),
    "task": ("task",),
    "switch": ("context_switch",),
    "namespaces": ("namespaces",),
    "cgroup": ("cgroup",),
    "ksymbol": ("ksymbol",),
    "bpf-event": ("bpf_event",),
    "text-poke": ("text_poke",),
}
_ALIASES = {"mmap2": "mmap", "context-switch": "switch", "fork": "task", "exit": "task"}
_TRAILER = (
    SampleType.TID | SampleType.TIME | SampleType.ID | SampleType.STREAM_ID | SampleType.CPU | SampleType.IDENTIFIER
)


def tracking_bits(track: str | Iterable[str] | None, attrs: Sequence[Attr]) -> dict[str, int]:
    bits: dict[str, int] = {}
    for word in track.replace(",", " ").split() if isinstance(track, str) else track or ():
        name = _ALIASES.get(key(word), key(word))
        if name not in _BITS:
            known = [name.replace("-", "_") for name in _BITS]
            raise EventError(f"cannot track {word!r}.{did_you_mean(word, known) or ' Known: ' + ', '.join(known)}")
        bits |= dict.fromkeys(_BITS[name], True)
    if any(SampleType.CGROUP in attr.sample_type for attr in attrs):
        bits["cgroup"] = True
    if any(attr.defer_callchain for attr in attrs):
        bits["defer_output"] = True
    return bits


def sideband_attr(bits: dict[str, int], first: Attr) -> Attr:
    """Its records have the first event's trailer, so that in a recording they can pass for that event's."""
    clock = {"use_clockid": first.use_clockid, "clockid": first.clockid}
    return DUMMY.replace(
        **bits, **clock, sample_id_all=True, sample_type=first.sample_type & _TRAILER, read_format=ReadFormat.LOST
    )
