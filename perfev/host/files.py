"""Reading the kernel's small text files, any of which may be missing."""

import os


def read_bytes(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return None


def read_text(path: str) -> str | None:
    data = read_bytes(path)
    return None if data is None else data.decode("utf-8", "surrogateescape").strip()


def read_int(path: str) -> int | None:
    try:
        return int(read_text(path) or "", 0)
    except ValueError:
        return None


def list_folder(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def key_values(text: str | None) -> dict[str, str]:
    """The "key: value" lines of a file such as /proc/meminfo. The first of each key wins."""
    pairs = (line.partition(":") for line in reversed((text or "").split("\n")))
    return {key.strip(): value.strip() for key, _, value in pairs}
