"""Importing optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    """Import ``module``, or say how to install it."""
    package = module if module.startswith("backports.") else module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {package}, from perfev's '{extra}' extra: pip install {package}", name=package
        ) from error
