"""pprof's format: a Profile message of protocol buffers, gzipped. The numbers are those of its profile.proto."""

import gzip
from collections.abc import Iterable, Iterator

from perfev.analysis.exports.profiles import NANOSECONDS, Function, Profile, as_symbolized, profiles_of
from perfev.analysis.symbolized import Symbolized
from perfev.perfdata.destination import Destination, writing
from perfev.records.recording import Recording

_SAMPLE_TYPE, _SAMPLE, _MAPPING, _LOCATION, _FUNCTION, _STRING, _DEFAULT_SAMPLE_TYPE = 1, 2, 3, 4, 5, 6, 14
_VARINT, _SIZED = 0, 2


def write_pprof(
    samples: Symbolized | Recording, path: Destination, *, event: str | None = None, weight: str = "period"
) -> None:
    """Write a profile for ``go tool pprof``, with the tag ``comm``.

    Each event has two sample types: its name for the weights, and its name with "_samples" for the counts.
    """
    functions, profiles = profiles_of(as_symbolized(samples), event, weight)
    with writing(path) as file:
        file.write(gzip.compress(b"".join(_fields(functions, profiles)), compresslevel=6, mtime=0))


def _fields(functions: list[Function], profiles: list[Profile]) -> Iterator[bytes]:
    strings = {"": 0}

    def string(text: str) -> int:
        return strings.setdefault(text, len(strings))

    ids = [_varint(number + 1) for number in range(len(functions))]
    for position, profile in enumerate(profiles or [Profile("none", "count", [])]):
        unit = profile.unit if profile.unit == NANOSECONDS else "count"
        for name, its_unit in (f"{profile.event}_samples", "count"), (profile.event, unit):
            yield _field(_SAMPLE_TYPE, _message({1: string(name), 2: string(its_unit)}))
        before, after = bytes(2 * position), bytes(2 * (len(profiles) or 1) - 2 * position - 2)
        for stack in profile.stacks:
            locations = b"".join(map(ids.__getitem__, reversed(stack.functions)))
            values = before + _packed([stack.samples, stack.weight]) + after
            label = _message({1: string("comm"), 2: string(stack.comm)})
            yield _field(_SAMPLE, _message({1: locations, 2: values, 3: label}))

    # pprof takes the first mapping for the program, so libraries and the kernel go last.
    paths = sorted({function.path for function in functions}, key=lambda p: (p[:1] != "/", ".so" in p, p))
    mappings = {path: number for number, path in enumerate(paths, start=1)}
    for path, number in mappings.items():
        yield _field(_MAPPING, _message({1: number, 5: string(path), 7: True}))  # 7: it has its functions' names
    for number, function in enumerate(functions, start=1):
        yield _field(_LOCATION, _message({1: number, 2: mappings[function.path], 4: _message({1: number})}))
        # With no system name, pprof does not try to demangle and shorten the name again.
        yield _field(_FUNCTION, _message({1: number, 2: string(function.name)}))
    if profiles:
        yield _field(_DEFAULT_SAMPLE_TYPE, string(profiles[0].event))
    yield from (_field(_STRING, text.encode()) for text in strings)


def _varint(number: int) -> bytes:
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


def _packed(numbers: Iterable[int]) -> bytes:
    return b"".join(map(_varint, numbers))


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _packed([number << 3 | _VARINT, value])
    return _packed([number << 3 | _SIZED, len(value)]) + value


def _message(fields: dict[int, int | bytes]) -> bytes:
    return b"".join(_field(number, value) for number, value in fields.items())
