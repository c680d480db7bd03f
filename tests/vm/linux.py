"""Building a small Linux from Debian's source, with files of ours in it.

The tree and its objects stay in the cache, so that a change to our files rebuilds only what depends on them.
"""

import hashlib
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from . import cache, debian
from .tools import run

HOST_NEEDS = {
    "make": "make",
    "gcc": "gcc",
    "flex": "flex",
    "bison": "bison",
    "bc": "bc",
    "xz": "xz-utils",
    "/usr/include/gelf.h": "libelf-dev",
}

_SUITE = "trixie"
_SOURCE = "linux-source-6.12"
# These take a third of the tree's space, and no guest needs them.
_LEFT_OUT = "*/drivers/gpu/drm/amd/include", "*/arch/arm*/boot/dts", "*/Documentation/devicetree"


@dataclass(frozen=True)
class Recipe:
    name: str  # of the folder in the cache
    architecture: str  # as the kernel's ARCH
    triplet: str
    image: str  # where in the tree the build leaves it; its last part is make's target
    config: Path  # the options beyond tinyconfig
    files: Mapping[str, Path]  # ours, by their places in the tree
    # sed's scripts, by the file of the kernel's that they change. Changing these starts from a fresh tree.
    edits: Mapping[str, str]


def source(recipe: Recipe) -> Path:
    """The source tree, which need not have been built."""
    return cache.cached(recipe.name, [_SOURCE, recipe.edits], lambda folder: _unpack(recipe, folder)) / "tree"


def build(recipe: Recipe) -> Path:
    """The kernel's image."""
    folder = source(recipe).parent
    inputs = [recipe.config.read_bytes(), {place: file.read_bytes() for place, file in recipe.files.items()}]
    # Each version has a name of its own, since checkouts that share the cache may be booting different ones.
    image = folder / f"image-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}"
    with cache.locked(recipe.name):
        if not image.exists():
            print(f"building {image}", flush=True)
            _compile(recipe, folder / "tree")
            shutil.copy(folder / "tree" / recipe.image, folder / "unfinished")
            (folder / "unfinished").rename(image)
    return image


def _unpack(recipe: Recipe, folder: Path) -> None:
    package, tree = folder / "package", folder / "tree"
    with debian.Archive(_SUITE, debian.host_architecture(), folder / "apt") as archive:
        archive.unpack_alone(_SOURCE, package)
    tree.mkdir()
    left_out = [f"--exclude={pattern}" for pattern in _LEFT_OUT]
    run("tar", "-xf", package / f"usr/src/{_SOURCE}.tar.xz", "-C", tree, "--strip-components=1", *left_out)
    shutil.rmtree(package)
    for place, script in recipe.edits.items():
        run("sed", "--in-place", script, tree / place)


def _compile(recipe: Recipe, tree: Path) -> None:
    # An outer make passes its own variables and options down, which the kernel's must not see.
    make = ["env", "-u", "MAKEFLAGS", "make", "--silent", f"--directory={tree}", f"ARCH={recipe.architecture}"]
    if not recipe.triplet.startswith(f"{os.uname().machine}-"):
        make.append(f"CROSS_COMPILE={recipe.triplet}-")
    for place, file in recipe.files.items():
        run("install", "--compare", "-D", "--mode=644", file, tree / place)
    options, applied = recipe.config.read_text(), tree / "applied.config"
    if not applied.exists() or applied.read_text() != options:
        applied.unlink(missing_ok=True)
        run(*make, "tinyconfig")
        with open(tree / ".config", "a") as config:
            config.write(options)
        run(*make, "olddefconfig")
        applied.write_text(options)
    run(*make, f"--jobs={len(os.sched_getaffinity(0))}", Path(recipe.image).name)
