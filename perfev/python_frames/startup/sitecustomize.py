"""Python imports this as it starts. It loads the agent, and then gives way to the sitecustomize that it has hidden."""

import os
import sys

# A tool that imports every module of a package gives it another name, under which it would import itself for ever.
if __name__ == "sitecustomize":
    _folder = os.path.dirname(__file__)
    try:
        # Older versions could not even read the agent's module.
        if sys.version_info >= (3, 7):  # noqa: UP036
            __import__("perfev_agent").join_from_environment()
    finally:
        sys.path[:] = [entry for entry in sys.path if entry != _folder]
        _this = sys.modules.pop(__name__)
        try:
            __import__(__name__)
        except ImportError as error:
            sys.modules[__name__] = _this
            if getattr(error, "name", __name__) != __name__:
                raise
