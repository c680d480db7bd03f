"""Whether a recording was made on this machine, whose files and kernel can then stand for the recorded ones."""

import os

from perfev.binary.build_id import build_id_in_notes, same_build
from perfev.host import files
from perfev.records.metadata import Metadata

KERNEL_NAME = "[kernel.kallsyms]"


def is_this_host(metadata: Metadata) -> bool:
    system = os.uname()
    return (metadata.hostname, metadata.arch) == (system.nodename, system.machine)


def kernel_build_id(metadata: Metadata) -> bytes | None:
    for entry in metadata.build_ids:
        if entry.filename == KERNEL_NAME and any(entry.build_id):
            return entry.build_id
    return None


def is_this_kernel(metadata: Metadata, build_id: bytes | None = None) -> bool:
    """Build ids decide if both are known. Otherwise the host's name and the kernel's release must be the same."""
    recorded = build_id or kernel_build_id(metadata)
    running = build_id_in_notes(files.read_bytes("/sys/kernel/notes") or b"")
    if recorded and running:
        return same_build(recorded, running)
    return is_this_host(metadata) and metadata.kernel_release == os.uname().release
