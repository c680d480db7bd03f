"""The places where an event's name is looked up, in the order in which they are asked."""

from perfev.events.sources import breakpoints, generic_names, pmus, raw_codes, tracepoints, vendor
from perfev.events.sources.source import Source

SOURCES = (
    Source(breakpoints.find),
    Source(pmus.find_by_terms),
    Source(generic_names.find, generic_names.entries),
    Source(pmus.find_by_alias, pmus.entries),
    Source(raw_codes.find),
    Source(tracepoints.find, tracepoints.entries),
    Source(vendor.find_in_tables, vendor.entries),
    Source(vendor.find_in_libpfm),
)
