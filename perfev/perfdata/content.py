"""Saying what some bytes are, when they are not the perf.data that was expected."""

_SIGNATURES = {b"\x7fELF": "an ELF program or library", b"PK\3\4": "a zip archive", b"PAR1": "a Parquet file"}
_TAR_SIGNATURE_AT = 257
_SHOWN = 40

MIXED_OUTPUT_HINT = "this happens when perf's standard error goes where its recording does, as with 2>&1"


def is_text(data: bytes) -> bool:
    return "".join(data.decode("utf-8", "surrogateescape").split()).isprintable()


def first_words(text: bytes) -> str:
    """Quote the start of some text, for a message."""
    return repr(text[:_SHOWN].decode("utf-8", "replace"))


def describe_content(start: bytes, magics: tuple[bytes, ...]) -> str:
    """Say what a file seems to be, from its first bytes. ``magics`` are the ways in which perf.data can start."""
    if not start:
        return "it is empty"
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            return f"it is {kind}"
    if start.startswith(b"ustar", _TAR_SIGNATURE_AT):
        return "it is a tar archive; unpack it first"
    for magic in magics:
        before, found, _ = start.partition(magic)
        if found and is_text(before):
            return f"it has the text {first_words(before)} before the recording; {MIXED_OUTPUT_HINT}"
    hint = "perfev reads what `perf record` writes, not reports"
    if is_text(start):
        return f"it is a text file that starts with {first_words(start)}; {hint}"
    return f"it starts with {start[:16]!r}, not with b'PERFILE2'; {hint}"
