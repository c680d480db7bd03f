"""The records of a recording as Python objects. The code that decodes bytes into records and columns is here too."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perfev.records.kinds import (
        Aux,
        AuxOutputHwId,
        AuxTrace,
        BpfEvent,
        CallchainDeferred,
        Cgroup,
        Comm,
        Exit,
        Fork,
        ItraceStart,
        Ksymbol,
        Lost,
        LostSamples,
        Mmap,
        Mmap2,
        Namespaces,
        Read,
        Record,
        SampleId,
        Switch,
        SwitchCpuWide,
        TextPoke,
        Throttle,
        Unknown,
        Unthrottle,
    )
    from perfev.records.sample import Branch, Registers, Sample
else:

    def __getattr__(name: str) -> object:
        """Import the classes on first use. They are slow to define, and most modules of this package need none."""
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "sample" if name in ("Branch", "Registers", "Sample") else "kinds"
        globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Aux",
    "AuxOutputHwId",
    "AuxTrace",
    "BpfEvent",
    "Branch",
    "CallchainDeferred",
    "Cgroup",
    "Comm",
    "Exit",
    "Fork",
    "ItraceStart",
    "Ksymbol",
    "Lost",
    "LostSamples",
    "Mmap",
    "Mmap2",
    "Namespaces",
    "Read",
    "Record",
    "Registers",
    "Sample",
    "SampleId",
    "Switch",
    "SwitchCpuWide",
    "TextPoke",
    "Throttle",
    "Unknown",
    "Unthrottle",
]
