"""Branch stacks: perf's ``-j`` words, the edges, blocks and call stacks in a recording, and profiles for compilers."""

from typing import TYPE_CHECKING

from perfev._util.lazy import on_first_use
from perfev.events.branches import branch_sample_type
from perfev.records.branch_stacks import call_stacks

if TYPE_CHECKING:
    from perfev.lbr.addresses import basic_blocks, hot_edges
    from perfev.lbr.costs import block_cycles, mispredictions
    from perfev.lbr.feedback import write_autofdo, write_bolt

__all__ = [
    "basic_blocks",
    "block_cycles",
    "branch_sample_type",
    "call_stacks",
    "hot_edges",
    "mispredictions",
    "write_autofdo",
    "write_bolt",
]

# These need the analysis, which a program that only records should not have to import.
__getattr__ = on_first_use(
    globals(),
    {
        "addresses": ["basic_blocks", "hot_edges"],
        "costs": ["block_cycles", "mispredictions"],
        "feedback": ["write_autofdo", "write_bolt"],
    },
)


def __dir__() -> list[str]:
    return __all__
