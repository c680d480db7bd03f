"""``%load_ext perfev``. IPython itself is imported only then."""

from typing import Any


def load_ipython_extension(shell: Any) -> None:
    """Add the magics ``%perfstat``, ``%%perfrecord`` and ``%%perfprofile``, and the completion of event names.

    :param shell: the ``InteractiveShell``. IPython passes it when the extension is loaded.

    Example::

        %load_ext perfev
        %perfstat -e minor-faults bytearray(10_000_000)
    """
    from perfev.frontends.ipython.completion import add_completion
    from perfev.frontends.ipython.magics import add_magics

    add_magics(shell)
    add_completion(shell)
