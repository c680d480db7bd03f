"""The dummy events that carry a Sampler's sideband records, so that their loss is counted apart."""

from perfev._util.text import did_you_mean
from perfev.abi.attr import Attr
from perfev.abi.enums import ReadFormat, SampleType
from perfev.errors import EventError
from perfev.events import traits
from perfev.events.syntax import key
from perfev.kernel.syscall import DUMMY
from perfev.live.plan.groups import Member, PlannedGroup, Purpose, dummy_group
from perfev.live.plan.options import DEFAULT_TRACK, UNWOUND_LIVE, Names, SamplingOptions
from perfev.targets import Targets, Thread, is_cpu_wide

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
ALL_BITS = {"defer_output", *(bit for bits in _BITS.values() for bit in bits)}


def groups_for(groups: list[PlannedGroup], options: SamplingOptions, target: Targets) -> list[PlannedGroup]:
    members = [member for group in groups for member in group.members]
    bits = _asked_for(options.track)
    if options.call_graph in UNWOUND_LIVE:
        bits |= _asked_for(DEFAULT_TRACK)
    if options.wall:
        bits.add("context_switch")
    if options.call_graph == "dwarf" and "mmap" in bits:
        bits.add("mmap_data")  # perf's unwinder finds its tables through those
    bits |= _needed_by(members, bits, target)

    # /proc can describe all that runs on some CPUs again after a pause. It does not say which processes have
    # inherited a task's events, so their mappings are followed through the pause.
    pausing = bits if is_cpu_wide(target) else bits & {"context_switch"}
    wanted = {Purpose.ADDRESS_SPACES: bits - pausing, Purpose.SIDEBAND: pausing}
    return [dummy_group(purpose, _attr(own, members[0].attr)) for purpose, own in wanted.items() if own]


def asks_for_switches(track: Names | None) -> bool:
    return "context_switch" in _asked_for(track)


def _asked_for(track: Names | None) -> set[str]:
    words = track.replace(",", " ").split() if isinstance(track, str) else track
    bits: set[str] = set()
    for word in words or ():
        name = _ALIASES.get(key(word), key(word))
        if name not in _BITS:
            known = [name.replace("-", "_") for name in _BITS]
            raise EventError(f"cannot track {word!r}.{did_you_mean(word, known) or ' Known: ' + ', '.join(known)}")
        bits.update(_BITS[name])
    return bits


def _needed_by(members: list[Member], asked: set[str], target: Targets) -> set[str]:
    """The records without which those events' samples could not be understood."""
    bits = set()
    for member in members:
        if SampleType.CGROUP in member.attr.sample_type:
            bits.add("cgroup")
        if member.attr.defer_callchain:
            bits.add("defer_output")
        if traits.is_memory_event(member.attr) and "mmap" in asked:
            bits.add("mmap_data")
        if member.encoding.pmu == "intel_pt" and not isinstance(target, Thread):
            bits.add("context_switch")
        # The packets name their thread only with privilege, and only on some kernels.
        if (member.encoding.pmu or "").startswith("arm_spe") and asked and not isinstance(target, Thread):
            bits.add("context_switch")
    return bits


def _attr(bits: set[str], first: Attr) -> Attr:
    """Its records have the first event's trailer, so that in a recording they can pass for that event's."""
    return DUMMY.replace(
        **dict.fromkeys(bits, True),
        use_clockid=first.use_clockid,
        clockid=first.clockid,
        sample_id_all=True,
        sample_type=first.sample_type & _TRAILER,
        read_format=ReadFormat.LOST,
    )
