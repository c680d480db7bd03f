"""Text for people: sizes, escapes and near matches."""

from collections.abc import Iterable


def size_text(size: int) -> str:
    """2097152 as "2 MiB"."""
    for shift, unit in (40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB"):
        if size >= 1 << shift:
            return f"{size / (1 << shift):.1f}".removesuffix(".0") + f" {unit}"
    return f"{size} B"


def counted(number: int, noun: str) -> str:
    """Such as "1 sample" and "2,000 samples"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def decode(data: bytes) -> str:
    """Text from the kernel or a file, up to its NUL. Bytes that are not UTF-8 survive as surrogates, as in paths."""
    return data.partition(b"\0")[0].decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def valid_utf8(text: str) -> str:
    """The same text, with any bytes that were not UTF-8 as backslash escapes."""
    return encode(text).decode("utf-8", "backslashreplace")


def printable(text: str) -> str:
    """Other people's text with control characters and invalid UTF-8 as backslash escapes."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else _escaped(each) for each in text)


def _escaped(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # a byte that was not UTF-8
        return f"\\x{ord(character) & 0xFF:02x}"
    return ascii(character)[1:-1]


def shortened(text: str, limit: int = 200) -> str:
    """Printable text of at most ``limit`` characters, with the middle left out if need be."""
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit // 2 - 1]}...{text[2 - limit // 2 :]}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence with the choices nearest to ``word``, or "" if none is near."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower()[:200], by_lower, n=3)
    return f" Did you mean {' or '.join(repr(by_lower[match]) for match in near)}?" if near else ""
