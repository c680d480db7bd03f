"""Register names, in the order of the bits of ``sample_regs_user`` and ``sample_regs_intr``."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from perfev._util.text import did_you_mean
from perfev.errors import EventError


class _RegisterSet(NamedTuple):
    names: tuple[str, ...]
    not_by_default: frozenset[str] = frozenset()  # the kernel refuses these, or only some CPUs have them


def _numbered(prefix: str, stop: int, start: int = 0) -> list[str]:
    return [f"{prefix}{number}" for number in range(start, stop)]


_X86 = ("ax", "bx", "cx", "dx", "si", "di", "bp", "sp", "ip", "flags", "cs", "ss", "ds", "es", "fs", "gs")
_POWER = ("nip", "msr", "orig_r3", "ctr", "link", "xer", "ccr", "softe", "trap", "dar", "dsisr", "sier", "mmcra")
_SETS = {
    "x86_64": _RegisterSet((*_X86, *_numbered("r", 16, start=8)), frozenset({"ds", "es", "fs", "gs"})),
    "i": _RegisterSet(_X86),
    "aarch64": _RegisterSet((*_numbered("x", 30), "lr", "sp", "pc")),
    "arm": _RegisterSet((*_numbered("r", 11), "fp", "ip", "sp", "lr", "pc")),
    "ppc": _RegisterSet((*_numbered("r", 32), *_POWER)),
    "s390": _RegisterSet((*_numbered("r", 16), *_numbered("fp", 16), "mask", "pc")),
}


def _register_set(arch: str | None) -> _RegisterSet:
    arch = arch or os.uname().machine
    family = {"arm64": "aarch64", "amd64": "x86_64", "powerpc": "ppc"}.get(arch, arch)
    return next((found for prefix, found in _SETS.items() if family.startswith(prefix)), _RegisterSet(()))


def register_names(mask: int, arch: str | None = None) -> tuple[str, ...]:
    """The names of the registers in a mask, in the order in which a sample holds them. An unknown one is "regN".

    :param mask: ``sample_regs_user`` or ``sample_regs_intr`` of an attr.
    :param arch: as ``uname -m`` says it; by default this machine's.

    Example::

        perfev.register_names(0x180, "x86_64")  # ("sp", "ip")
    """
    names = _register_set(arch).names
    return tuple(names[bit] if bit < len(names) else f"reg{bit}" for bit in range(64) if mask >> bit & 1)


def register_mask(names: str | Iterable[str] | None = None, arch: str | None = None) -> int:
    """The mask that asks for some registers, for ``sample_regs_user`` or ``sample_regs_intr``.

    :param names: a list, or one text with commas. The default is all the general registers.
    :param arch: as ``uname -m`` says it; by default this machine's.

    Example::

        perfev.register_mask("sp,ip", "x86_64")  # 0x180
    """
    known = _register_set(arch)
    if not known.names:
        raise EventError(f"no register names are known for {arch or os.uname().machine}; set the mask in an Attr")
    if names is None:
        names = set(known.names) - known.not_by_default
    mask = 0
    for typed in names.replace(",", " ").split() if isinstance(names, str) else names:
        name = typed.strip().lower()
        # The kernel's "ax" is what people call rax or eax.
        if name not in known.names and name[:1] in "re" and name[1:] in _X86:
            name = name[1:]
        if name not in known.names:
            hint = did_you_mean(name, known.names) or f" Known: {', '.join(known.names)}"
            raise EventError(f"unknown register {typed!r}.{hint}")
        mask |= 1 << known.names.index(name)
    return mask
