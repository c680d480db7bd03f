"""``%load_ext perfev``. IPython itself is imported only then."""

from typing import Any


def load_ipython_extension(shell: Any) -> None:
    """Add ``%perfstat``, ``%%perfstat``, ``%%perfrecord``, and the completion of event names, to an IPython shell."""
    from perfev.frontends.ipython.completion import add_completion
    from perfev.frontends.ipython.magics import add_magics

    add_magics(shell)
    add_completion(shell)
