"""The tests of threads, with the C under ThreadSanitizer.

Python itself is not instrumented. The sanitizer sees its locks only where they are pthread's, so this needs a Python
with the GIL. Calls to C release the GIL, and so do overlap.
"""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support import LONG, ROOT, needs
from support.builds import build_copy

pytestmark = [
    pytest.mark.skipif(not LONG, reason="runs in `make stress`"),
    pytest.mark.skipif(bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="needs a Python with the GIL"),
    needs("perf_event", "two_cpus", "program:gcc", "program:setarch"),
]
SHARING = ROOT / "tests/threads/test_sharing.py"
FOUND_A_RACE = 66


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    """A function that runs pytest on a build with the sanitizer, and gives its status and all that it printed."""
    folder = tmp_path_factory.mktemp("races") / "package"
    wrapped = ",".join(f"--wrap={name}" for name in ("pthread_mutex_lock", "pthread_mutex_unlock", "pe_decode"))
    planted = f"-fPIC -I{ROOT}/perfev/_native {Path(__file__).with_name('planted.c')} -Wl,{wrapped}"
    # The sanitizer does not model fences. Ours order only the kernel's accesses, which it cannot see anyway.
    build_copy(folder, CC="gcc", CFLAGS="-g -fsanitize=thread -Wno-tsan", LDFLAGS=f"-fsanitize=thread {planted}")
    runtime = subprocess.check_output(["gcc", "-print-file-name=libtsan.so"], text=True).strip()
    settings = [
        f"PYTHONPATH={folder}",
        f"LD_PRELOAD={runtime}",
        f"TSAN_OPTIONS=halt_on_error=1 exitcode={FOUND_A_RACE}",
        "OPENBLAS_NUM_THREADS=1",
    ]

    def run(*arguments, plant=None):
        # The sanitizer needs fixed ranges of addresses, which a kernel's wide randomization can take.
        python = ["setarch", "--addr-no-randomize", "env", *settings, sys.executable]
        done = subprocess.run(
            [*python, "-m", "pytest", "-qs", "-p", "no:cacheprovider", *arguments],
            cwd=folder,
            env=os.environ | ({plant: "1"} if plant else {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return done.returncode, done.stdout

    return run


def test_there_is_no_race(sanitized):
    status, output = sanitized(SHARING, ROOT / "tests/records/test_threads.py")
    assert status == 0, output
    print(output.splitlines()[-1])


@pytest.mark.parametrize(
    ("plant", "test", "place"),
    [
        ("PLANT_NO_LOCKS", "the_drain_threads_work", r"drain_loop"),
        ("PLANT_SHARED_COUNTER", "the_decoders_own_threads", r"__wrap_pe_decode"),
    ],
)
def test_a_planted_race_is_found(sanitized, plant, test, place):
    status, output = sanitized(SHARING, "-k", test, plant=plant)
    assert status == FOUND_A_RACE, output
    assert re.search(f"ThreadSanitizer: data race.*{place}", output, re.DOTALL), output
