"""The recipe of the x86 guests' kernel."""

from pathlib import Path

from .. import linux

_HERE = Path(__file__).parent
_EVENTS = "arch/x86/events"
_INCLUDE = '#include "simpmu/hooks.h"'

# Linux with hardware/ in it. The drivers' own code is unchanged, but for one line that includes hooks.h.
_RECIPE = linux.Recipe(
    name="linux-simpmu",
    architecture="x86",
    triplet="x86_64-linux-gnu",
    image="arch/x86/boot/bzImage",
    config=_HERE / "kernel.config",
    files={f"{_EVENTS}/simpmu/{file.name}": file for file in sorted((_HERE / "hardware").iterdir())},
    edits={
        f"{_EVENTS}/perf_event.h": rf"/<asm.cpu.h>/a {_INCLUDE}",
        f"{_EVENTS}/probe.c": rf"/probe.h/a {_INCLUDE}",
        f"{_EVENTS}/Makefile": "$a obj-y += simpmu/",
    },
)


def build() -> Path:
    return linux.build(_RECIPE)


def source() -> Path:
    return linux.source(_RECIPE)
