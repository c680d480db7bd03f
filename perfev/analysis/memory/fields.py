"""What samples must have for an analysis. Those that lack a field are refused, with the way to record it."""

from collections.abc import Iterable

from perfev.abi.attr import Attr, is_software
from perfev.abi.enums import Software
from perfev.errors import EventError
from perfev.records.fields import fixed_period
from perfev.records.recording import Recording, samples_of
from perfev.records.samples import Samples

_FLAGS = {
    "addr": "-d",
    "data_src": "-d",
    "phys_addr": "--phys-data",
    "data_page_size": "--data-page-size",
    "weight": "-W",
    "cpu": "--sample-cpu",
}


def samples_with(data: Samples | Recording, function: str, columns: Iterable[str]) -> Samples:
    """The samples of an argument of ``function``, which must have those columns."""
    samples = samples_of(data, f"{function}()")
    check_has_columns(samples, f"{function}()", columns)
    return samples


def check_has_columns(samples: Samples, taker: str, columns: Iterable[str]) -> None:
    for name in columns:
        if name in samples:
            continue
        field = "tid" if name == "pid" else name
        advice = f"add {field!r} to fields="
        if name == "data_page_size":
            advice += ", or use fill_page_sizes()"
        if name in _FLAGS:
            advice += f"; on the command line, record with {_FLAGS[name]}"
        raise EventError(f"{taker} needs the column {name!r}: {advice}")


def samples_every_fault(attr: Attr) -> bool:
    """Whether the first touch of each page gives a sample of that event."""
    is_fault = is_software(attr, Software.PAGE_FAULTS) or is_software(attr, Software.PAGE_FAULTS_MIN)
    return is_fault and fixed_period(attr) == 1
