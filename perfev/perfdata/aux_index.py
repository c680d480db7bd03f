"""Finding the AUX data in a file that is being written, for the index that perf needs."""

import os

import numpy as np

from perfev.abi.attr import ByteOrder
from perfev.abi.enums import RecordType
from perfev.records.decoder import Decoder
from perfev.records.framing import frame

_BLOCK_SIZE = 4 << 20


def aux_offsets_in(fd: int, start: int, size: int, byteorder: ByteOrder) -> list[int]:
    """Give the offset from ``start`` of each AUXTRACE record among the ``size`` bytes of records there."""
    found: list[int] = []
    done = 0
    block_size = _BLOCK_SIZE
    while done < size:
        block = os.pread(fd, min(block_size, size - done), start + done)
        decoder = Decoder(np.frombuffer(block, np.uint8), (), byteorder)
        framing = frame(decoder)
        offsets = framing.tool_offsets
        found += (offsets[decoder.peek(offsets, "u4") == RecordType.AUXTRACE] + done).tolist()
        done += framing.end
        if framing.end == 0:
            if framing.damage or len(block) < block_size:
                break
            block_size *= 2  # one record is larger than the block
    return found
