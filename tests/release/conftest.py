"""The first release, taken from the git history. `make test-release` runs these tests, and `make test` does not."""

import subprocess

import pytest

from support import ROOT, requirements


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A folder with its files."""
    requirements.require("release")
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", requirements.RELEASE], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "x"], cwd=folder, input=archive.stdout, check=True)
    return folder
