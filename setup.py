"""The part of the build that pyproject.toml cannot express: the CFFI extension and its abi3 tag."""

import sysconfig

from setuptools import setup

# A free-threaded Python has no stable ABI, so its wheel is for that version alone.
wheel_options = {} if sysconfig.get_config_var("Py_GIL_DISABLED") else {"py_limited_api": "cp310"}
setup(cffi_modules=["perfev/_build.py:builder"], options={"bdist_wheel": wheel_options})
