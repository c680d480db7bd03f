"""``perfev mem record`` and ``perfev c2c record``, and the choice between recording and reporting."""

import argparse
import shutil
from collections.abc import Callable, Sequence

from perfev import mem
from perfev.abi.enums import SampleType
from perfev.abi.event import Event, Group
from perfev.errors import UnsupportedError
from perfev.events.modifiers import apply_modifiers
from perfev.events.resolve import resolve_all
from perfev.frontends.cli.messages import describe, say
from perfev.frontends.cli.record import record, record_parser
from perfev.frontends.parsing import Collect, Parser, UsageError
from perfev.frontends.values import words
from perfev.host import Host
from perfev.kernel.syscall import DUMMY, errno_of

_ACTIONS = {"rec": "record", "record": "record", "rep": "report", "report": "report"}
_OPERATIONS = "load", "store"
_PERF_EVENTS = {"ldlat-loads": ["load"], "ldlat-stores": ["store"], "mem-ldst": ["load", "store"]}
_INTEL_LATENCY = 30  # perf's default, which leaves out the hits in the first two caches


def split_action(arguments: Sequence[str]) -> tuple[str | None, list[str]]:
    """Whether to "record" or to "report", and the other arguments. As in perf, options may come before that word."""
    for position, word in enumerate(arguments):
        if word == "--":
            break
        is_file_name = position > 0 and arguments[position - 1] in ("-i", "--input", "-o", "--output")
        if word in _ACTIONS and not is_file_name:
            return _ACTIONS[word], [*arguments[:position], *arguments[position + 1 :]]
    return None, list(arguments)


def add_type_option(add: Callable[..., object]) -> None:
    add("-t", "--type", action=Collect, type=_operations, metavar="OPS", help="load, store, or both")


def _operations(text: str) -> list[str]:
    operations = [word.removesuffix("s") for word in words(text.lower())]
    if not operations or not set(operations) <= set(_OPERATIONS):
        raise argparse.ArgumentTypeError(f"{text!r} is not load, store or load,store")
    return operations


def _latency(text: str) -> int:
    text = text.strip()
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of cycles")
    return int(text)


def _parser(command: str) -> Parser:
    """perf gives some letters another meaning here than in `perf record`. Their long forms stay."""
    parser = record_parser(f"perfev {command} record", "Sample loads and stores into a perf.data file.")
    parser.conflict_handler = "resolve"
    add = parser.add_argument_group("loads and stores").add_argument
    if command == "mem":
        add_type_option(add)
        add("-p", dest="fields", action="append_const", const=SampleType.PHYS_ADDR, help="the same as --phys-data")
        latency, user, kernel = ["--ldlat"], "-U", "-K"
    else:
        parser.set_defaults(type=None)
        latency, user, kernel = ["-l", "--ldlat"], "-u", "-k"
    add(*latency, type=_latency, metavar="CYCLES", help=f"only slower loads; {_INTEL_LATENCY} by default on Intel")
    add(user, "--all-user", action="store_true", help="only the accesses of user code")
    add(kernel, "--all-kernel", action="store_true", help="only the kernel's accesses")
    return parser


def main(command: str, arguments: Sequence[str]) -> int:
    options = _parser(command).parse(arguments)
    if options.command[:1] == ["--"] and "".join(options.command[1:2]).startswith("-"):
        # perf takes the options of `perf record` after the "--".
        record_parser().parse_args(options.command[1:], options)
    elif command == "mem" and "-p" in arguments and _looks_like_pid(options.command):
        raise UsageError("-p is --phys-data here, as in perf; name a process with --pid.")
    if options.all_user and options.all_kernel:
        raise UsageError("--all-user cannot go with --all-kernel.")
    if options.event == ["list"]:
        return _list_events()

    options.fields = [*options.fields, SampleType.ADDR | SampleType.DATA_SRC | SampleType.WEIGHT_STRUCT]
    if command == "c2c" and errno_of(DUMMY.replace(sample_type=SampleType.PHYS_ADDR)):
        say("perfev: warning: this user may not sample physical addresses, so lines go by their mappings")
    elif command == "c2c":
        options.fields.append(SampleType.PHYS_ADDR)
    options.event = _groups(options)
    return record(options)


def _looks_like_pid(command: Sequence[str]) -> bool:
    return bool(command) and command[0].replace(",", "").isdecimal() and not shutil.which(command[0])


def _groups(options: argparse.Namespace) -> list[Group]:
    """The events of -e and -t, or else loads and stores."""
    host = Host()
    operations = list(options.type or ([] if options.event else _OPERATIONS))
    others = []
    for text in options.event:
        names = words(text.lower())
        if names and set(names) <= _PERF_EVENTS.keys():
            operations += [operation for name in names for operation in _PERF_EVENTS[name]]
        else:
            others.append(text)
    if options.ldlat is not None and "load" not in operations:
        raise UsageError("--ldlat is for the loads that -t or the default picks; give another event the term ldlat=.")

    events: list[Event | Group] = []
    if "load" in operations:
        has_threshold = bool(host.core_pmus) and all("ldlat" in pmu.term_names for pmu in host.core_pmus)
        latency = _INTEL_LATENCY if options.ldlat is None and has_threshold else options.ldlat
        events.append(mem.loads(latency, user_only=options.all_user, host=host))
    if "store" in operations:
        stores = mem.stores(user_only=options.all_user, host=host)
        # Where one event samples every kind of instruction, it is opened only once.
        if not any(event.name == stores.name for each in events for event in each.events):
            events.append(stores)
    modifier = "u" if options.all_user else "k" if options.all_kernel else ""
    groups = resolve_all([*events, *others], host)
    return [Group(tuple(apply_modifiers(event, modifier) for event in group.events)) for group in groups]


def _list_events() -> int:
    for name, make in ("ldlat-loads", mem.loads), ("ldlat-stores", mem.stores):
        try:
            print(f"{name:<14}{', '.join(event.name for event in make().events)}")
        except UnsupportedError as error:
            print(f"{name:<14}{describe(error)}")
    return 0
