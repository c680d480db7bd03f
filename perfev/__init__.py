"""Linux perf_event_open for Python: exact counts, samples as NumPy columns, and perf.data files.

PYTEST_DONT_REWRITE: pytest would otherwise recompile this package, as it holds a plugin, or warn that it is too late.
"""

__version__ = "0.1.0"


def _homes() -> dict[str, str]:
    """The module of each public name. The stub file lists them for type checkers, and so is the only list."""
    stub = __loader__.get_data(__file__.rpartition(".")[0] + ".pyi").decode()
    lines = (line.split() for line in stub.splitlines() if line.startswith("from "))
    return {words[3]: words[1] for words in lines}


def __getattr__(name: str) -> object:
    """Import each name when it is first used, which keeps `import perfev` quick and free of NumPy."""
    from importlib import import_module

    if name == "__all__":
        return list(_homes())
    home = _homes().get(name)
    if home is None:
        raise AttributeError(f"module 'perfev' has no attribute {name!r}")
    value = import_module(f"perfev.{name}") if home == "perfev" else getattr(import_module(home), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return [*_homes(), "__version__"]
