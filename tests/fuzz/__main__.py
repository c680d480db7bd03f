"""Fuzz the parsers under AddressSanitizer and UndefinedBehaviorSanitizer: `make fuzz`. It needs clang and its runtime.

Logs, corpora and any input that fails are left in build/fuzz.
"""

import argparse
import concurrent.futures
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import CORPUS, ROOT, fuzz_targets
from support.builds import build_copy

WORK = ROOT / "build/fuzz"
# The targets that need no Python, each with the files of the extension that it is built from.
IN_C = {
    "decoder": "scan locate decode order",
    "unwinder": "cfi_entries cfi_rules cfi_expressions regions steps walk unwind_samples locate",
    "spe": "spe",
    "python_stack": "python_stack python_code python_layout",
}
SANITIZE = ["-g", "-O1", "-fno-sanitize-recover=all"]


def build(targets):
    native = ROOT / "perfev/_native"
    WORK.mkdir(parents=True, exist_ok=True)
    for target in IN_C.keys() & targets:
        sources = [ROOT / f"tests/fuzz/{target}.c", *(native / f"{name}.c" for name in IN_C[target].split())]
        flags = [*SANITIZE, "-fsanitize=fuzzer,address,undefined", "-DCACHE_BITS=3", "-D_GNU_SOURCE", f"-I{native}"]
        subprocess.run(["clang", *flags, *sources, "-o", WORK / target], check=True)
    if IN_C.keys() >= set(targets):
        return
    # Atheris's runtime lacks UBSan's reporting, so in the extension a finding traps.
    flags = " ".join([*SANITIZE, "-fsanitize=fuzzer-no-link,address,undefined", "-fsanitize-trap=undefined"])
    build_copy(WORK / "package", CC="clang", LDSHARED="clang -shared", CFLAGS=flags)


def fuzz(target, seconds):
    corpus = WORK / f"{target}-corpus"
    corpus.mkdir(exist_ok=True)
    real = [
        path.read_bytes()
        for path in CORPUS.glob("perfdata/*/*")
        if target == "perfdata" and path.stat().st_size < 20_000
    ]
    for number, seed in enumerate(fuzz_targets.seeds(target) + real):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = [
        f"-max_total_time={seconds}",
        "-timeout=20",
        "-detect_leaks=0",
        "-report_slow_units=20",
        "-rss_limit_mb=2048",
        "-malloc_limit_mb=1024",
    ]
    command, environment = [WORK / target], {}
    if target not in IN_C:
        command = [sys.executable, ROOT / "tests/fuzz/run_target.py", target]
        environment = {
            "PYTHONPATH": f"{WORK / 'package'}:{ROOT / 'tests'}",
            "LD_PRELOAD": f"{sysconfig.get_path('platlib')}/asan_with_fuzzer.so",
            "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
        }
    log = WORK / f"{target}.log"
    with log.open("wb") as output:
        arguments = [*command, corpus, *limits, f"-artifact_prefix={WORK}/{target}-"]
        status = subprocess.run(arguments, env=os.environ | environment, stdout=output, stderr=output).returncode
    print(
        f"{target}: {f'FAILED, see {log}' if status else log.read_text(errors='replace').splitlines()[-1]}", flush=True
    )
    return status


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("targets", nargs="*", default=[*IN_C, *fuzz_targets.TARGETS])
parser.add_argument("--seconds", type=int, default=600, help="for each target")
parser.add_argument("--jobs", type=int, default=os.cpu_count())
options = parser.parse_args()
build(options.targets)
with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
    sys.exit(any(list(pool.map(fuzz, options.targets, [options.seconds] * len(options.targets)))))
