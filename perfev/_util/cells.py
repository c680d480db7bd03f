"""The cells of the IPython shell or notebook in which this process runs, if it runs in one."""

import re
import sys


def cell_number(path: str) -> int | None:
    """The N of In[N], for the file name under which a cell was compiled."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    shell = get_shell() if get_shell else None
    label = shell.compile.format_code_name(path) if shell else None
    # Code that is compiled beside the cells has the number 0.
    found = re.fullmatch(r"In ?\[([1-9]\d*)\]", label[1]) if label else None
    return int(found[1]) if found else None


def cell_name(path: str) -> str | None:
    """What the user calls that cell. Its file name is a hash, which tells them nothing."""
    number = cell_number(path)
    return None if number is None else f"In[{number}]"
