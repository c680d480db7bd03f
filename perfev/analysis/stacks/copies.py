"""Samples that hold a copy of the user's stack in the place of its callers, as from ``--call-graph dwarf``."""

import numpy as np

from perfev.abi.enums import SampleType
from perfev.analysis.spaces.replay import History
from perfev.analysis.stacks.chains import Chains
from perfev.errors import warn
from perfev.records.samples import Samples
from perfev.tables.arrays import Array


def with_copies_marked(chains: Chains | None, samples: Samples, history: History) -> Chains | None:
    """The copies are not unwound, so those chains stop short."""
    if chains is None:
        return None
    return chains._replace(is_cut=chains.is_cut | _has_copy(samples))


def warn_if_not_unwound(samples: Samples) -> None:
    if _has_copy(samples).any():
        warn("these stacks were copied for DWARF unwinding, which perfev does not do: user code has no callers")


def _has_copy(samples: Samples) -> Array:
    attrs = [event.attr for event in samples.events]
    by_event = [attr.exclude_callchain_user and SampleType.STACK_USER in attr.sample_type for attr in attrs]
    has_copy: Array = np.array(by_event, bool)[samples["event"]]
    return has_copy
