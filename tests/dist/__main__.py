"""Build the sdist and the wheel into dist/, audit them, and use each as a new user would: `make test-dist`.

The arguments are the Pythons to install into. The git install takes the checkout's last commit.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DIST = ROOT / "dist"
# The tools of this environment, patchelf among them, and nothing that leads to the checkout.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
ENVIRONMENT["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


def run(*command, cwd=ROOT):
    done = subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        sys.exit(f"{done.stdout}\nfailed: {' '.join(map(str, command))}")
    return done.stdout


def build():
    shutil.rmtree(DIST, ignore_errors=True)
    run(sys.executable, "-m", "build")  # the wheel is built from the sdist, which shows that to be complete
    (plain,), (sdist,) = DIST.glob("*.whl"), DIST.glob("*.tar.gz")
    run(sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", DIST, plain)
    plain.unlink()
    (wheel,) = DIST.glob("*-cp310-abi3-manylinux*.whl")
    run(sys.executable, "-m", "abi3audit", "--strict", wheel)
    print(f"built and audited {sdist.name} and {wheel.name}", flush=True)
    return {"the wheel": wheel, "the sdist": sdist, "a git URL": f"git+file://{ROOT}"}


def try_out(python, source, *, with_types):
    with tempfile.TemporaryDirectory(prefix="perfev-dist-") as folder:
        programs = Path(folder, "venv/bin")
        run(python, "-m", "venv", programs.parent)
        run(programs / "python", "-m", "pip", "install", "--no-compile", source, *["mypy"] * with_types, cwd=folder)
        for script in ROOT / "examples/page_map.py", Path(__file__).with_name("user_script.py"):
            shutil.copy(script, folder)
        if "page faults" not in run(programs / "python", "page_map.py", cwd=folder):
            sys.exit("the demo printed no map")
        run(programs / "python", "user_script.py", cwd=folder)
        run(programs / "perfev", "stat", "-e", "task-clock", "true", cwd=folder)
        if with_types:
            run(programs / "mypy", "--strict", "user_script.py", cwd=folder)


for kind, source in build().items():
    for python in sys.argv[1:] or [sys.executable]:
        try_out(python, source, with_types=kind == "the wheel")
        print(f"{run(python, '--version').strip()}: {kind} installs and works", flush=True)
