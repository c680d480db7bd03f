"""The part of the build that pyproject.toml cannot express: the CFFI extension and its abi3 tag."""

from setuptools import setup

setup(cffi_modules=["perfev/_build.py:builder"], options={"bdist_wheel": {"py_limited_api": "cp310"}})
