"""Debian's packages of any architecture, unpacked in a folder. Nothing is installed, and none of their scripts runs."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from .tools import SetupError, run

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
HOST_NEEDS = {"apt-get": "apt", "dpkg-deb": "dpkg", "tar": "tar", KEYRING: "debian-archive-keyring"}


def host_architecture() -> str:
    return run("dpkg", "--print-architecture").decode().strip()


def mirror() -> str:
    if chosen := os.environ.get("PERFEV_VM_MIRROR"):
        return chosen
    known = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").decode().split()
    if not known:
        raise SetupError("apt knows no Debian mirror: run apt-get update, or set PERFEV_VM_MIRROR to one")
    return known[0]


class Archive:
    """One suite and architecture, through an apt state of its own that lasts for the ``with`` block."""

    def __init__(self, suite: str, architecture: str, state: Path) -> None:
        self._suite, self._architecture, self._state = suite, architecture, state

    def __enter__(self) -> "Archive":
        state = self._state
        for folder in "lists/partial", "archives/partial", "empty":
            (state / folder).mkdir(parents=True)
        (state / "status").touch()
        (state / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror()} {self._suite} main\n")
        settings = {
            "APT::Architecture": self._architecture,
            "APT::Architectures::": self._architecture,
            "APT::Install-Recommends": "false",
            "APT::Sandbox::User": "root",  # apt's own user may be unable to reach the cache
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
            "Dir::Cache": state,
            "Dir::Cache::archives": state / "archives",
            "Dir::Cache::pkgcache": state / "pkgcache.bin",
            "Dir::Etc::preferences": state / "status",
            "Dir::Etc::preferencesparts": state / "empty",
            "Dir::Etc::sourcelist": state / "sources.list",
            "Dir::Etc::sourceparts": state / "empty",
            "Dir::State": state,
            "Dir::State::lists": state / "lists",
            "Dir::State::status": state / "status",
        }
        of_the_host = ["APT::Architectures", "APT::Default-Release", "APT::Update", "DPkg"]
        lines = [f"#clear {name};" for name in of_the_host] + [f'{name} "{to}";' for name, to in settings.items()]
        (state / "apt.conf").write_text("\n".join(lines) + "\n")
        self._apt("apt-get", "update", "--error-on=any")
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self._state)

    def unpack(self, packages: Iterable[str], root: Path) -> None:
        """Those packages and all that they depend on."""
        self._apt("apt-get", "install", "--yes", "--download-only", *packages)
        self._unpack_downloads(root)

    def unpack_kernel(self, metapackage: str, root: Path) -> None:
        """The image and its modules, without the tools that would install them."""
        image = re.search(r"Depends: (linux-image\S+)", self._apt("apt-cache", "depends", metapackage))
        if not image:
            raise SetupError(f"{metapackage} of Debian {self._suite} names no kernel")
        self.unpack_alone(image[1], root)

    def unpack_alone(self, package: str, root: Path) -> None:
        """One package, without those that it depends on."""
        self._apt("apt-get", "download", package)
        self._unpack_downloads(root)

    def _apt(self, program: str, *arguments: str) -> str:
        config = self._state / "apt.conf"
        return run("env", "LC_ALL=C", program, "-c", config, *arguments, cwd=self._state / "archives").decode()

    def _unpack_downloads(self, root: Path) -> None:
        for name in "bin", "sbin", "lib", "lib64":
            (root / "usr" / name).mkdir(parents=True, exist_ok=True)
            (root / name).symlink_to(f"usr/{name}")
        for package in sorted((self._state / "archives").glob("*.deb")):
            content = run("dpkg-deb", "--fsys-tarfile", package)
            run("tar", "-xp", "--keep-directory-symlink", "--no-same-owner", "-C", root, stdin=content)
            package.unlink()


def command_in(root: Path, program: str) -> list[str]:
    """The arguments that run a program unpacked for the host's architecture, with the C library beside it."""
    loader = next(root.glob("usr/lib/*-linux-gnu*/ld*.so.[0-9]"))
    return [str(loader), "--library-path", str(loader.parent), str(root / "usr/bin" / program)]
