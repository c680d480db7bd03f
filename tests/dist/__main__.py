"""Build the sdist and the wheel into dist/, audit them, and use each as a new user would: `make test-dist`.

The arguments are the Pythons to install into. The git install takes the checkout's last commit. A free-threaded Python
gets a wheel of its own, on which the tests that have most to do with threads then run.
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
TESTS_WITHOUT_THE_GIL = ["threads", "records/test_threads.py", "live/test_counters.py", "profiling/test_regions.py"]


def run(*command, cwd=ROOT, **variables):
    done = subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        sys.exit(f"{done.stdout}\nfailed: {' '.join(map(str, command))}")
    return done.stdout


def is_free_threaded(python):
    return run(python, "-c", "import sysconfig; print(sysconfig.get_config_var('Py_GIL_DISABLED'))").strip() == "1"


def repaired(tags):
    """Audit the wheel with these tags, and replace it with its manylinux form."""
    (plain,) = DIST.glob(f"*-{tags}-linux_*.whl")
    run(sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", DIST, plain)
    plain.unlink()
    (wheel,) = DIST.glob(f"*-{tags}-manylinux*.whl")
    return wheel


def build():
    shutil.rmtree(DIST, ignore_errors=True)
    run(sys.executable, "-m", "build")  # the wheel is built from the sdist, which shows that to be complete
    (sdist,) = DIST.glob("*.tar.gz")
    wheel = repaired("cp310-abi3")
    run(sys.executable, "-m", "abi3audit", "--strict", wheel)
    print(f"built and audited {sdist.name} and {wheel.name}", flush=True)
    return {"the wheel": wheel, "the sdist": sdist, "a git URL": f"git+file://{ROOT}"}


def build_free_threaded(python, sdist):
    # The usual link command of a conda Python would write that Python's folder into the extension.
    run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", DIST, sdist, LDSHARED="cc -shared")
    version = run(python, "-c", "import sysconfig; print(sysconfig.get_config_var('py_version_nodot'))").strip()
    wheel = repaired(f"cp{version}-cp{version}t")
    print(f"built and audited {wheel.name}", flush=True)
    return wheel


def try_out_plugin(python, folder):
    """pytest must find the plugin by its entry point alone."""
    run(python, "-m", "pip", "install", "--no-compile", "pytest", cwd=folder)
    test = "def test_it(perf_budget):\n    with perf_budget({'minor-faults': 1000}):\n        pass\n"
    Path(folder, "test_budget.py").write_text(test)
    if "1 passed" not in run(python, "-m", "pytest", "-W", "error", "test_budget.py", cwd=folder):
        sys.exit("the test with a budget did not run")


def try_out(python, source, *, with_types=False, tests=()):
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
            try_out_plugin(programs / "python", folder)
        if tests:
            run(programs / "python", "-m", "pip", "install", "pytest", "pytest-timeout", cwd=folder)
            paths = [ROOT / "tests" / name for name in tests]
            print(run(programs / "python", "-m", "pytest", "-q", *paths, cwd=folder).splitlines()[-1], flush=True)


sources = build()
for python in sys.argv[1:] or [sys.executable]:
    name = run(python, "--version").strip()
    if is_free_threaded(python):
        try_out(python, build_free_threaded(python, sources["the sdist"]), tests=TESTS_WITHOUT_THE_GIL)
        print(f"{name}, free-threaded: its wheel installs and works", flush=True)
        continue
    for kind, source in sources.items():
        try_out(python, source, with_types=kind == "the wheel")
        print(f"{name}: {kind} installs and works", flush=True)
