"""Code that no path of this machine leads to: in a container, a chroot or a memfd, deleted, or copied."""

import contextlib
import os
import shutil
import subprocess
import sys
import time

import pytest

import perfev
from perfev.binary import excerpts
from perfev.binary.elf import Elf

from support import needs
from support.programs import built

pytestmark = needs("perf_event", "program:cc")
in_namespaces = needs("root", "program:unshare")
FROM_MEMFD = (
    "import os, sys; os.write(fd := os.memfd_create('job'), open(sys.argv[1], 'rb').read()); os.execve(fd, ['job'], {})"
)


@contextlib.contextmanager
def waiting(*argv):
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"running\n"
        yield child


def recorded_to_its_end(argv, **keywords):
    """The command ends, with all its mounts, before the Sampler is closed."""
    command = perfev.Command(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with perfev.Sampler("cpu-clock:u", target=command, **keywords) as sampler:
        assert command.process.stdout.readline() == b"running\n"
        sampler._engine.keeper.read()  # on a loaded machine, its thread may not get a turn in time
        command.process.communicate(b"\n")
    return perfev.load(keywords["output"]) if "output" in keywords else sampler.recording


def assert_named(recording, dso, name="private_loop"):
    samples = perfev.symbolize(recording)
    names = samples[samples["dso"] == dso]["symbol"].tolist()
    assert names.count(name) > max(0.8 * len(names), 20)


def in_container(box, program, prepare="true"):
    box.mkdir()
    return [
        "unshare",
        "-m",
        "sh",
        "-c",
        f"mount -t tmpfs none {box} && cd {box} && cp {program} job && {prepare} && exec ./job",
    ]


@in_namespaces
@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_container_that_has_gone(build_id, tmp_path):
    argv = in_container(tmp_path / "box", built("hidden.c", f"-Wl,--build-id={build_id}"))
    assert_named(recorded_to_its_end(argv, output=tmp_path / "out"), "job")


@in_namespaces
def test_the_thread_finds_a_container_by_itself(tmp_path):
    argv = in_container(tmp_path / "box", built("hidden.c"))
    command = perfev.Command(["sh", "-c", '"$@"; true', "sh", *argv], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with perfev.Sampler("cpu-clock:u", target=command) as sampler:
        deadline = time.monotonic() + 30
        keeper = sampler._engine.keeper
        while not (keeper._files and keeper._files.excerpts) and time.monotonic() < deadline:
            time.sleep(0.01)
        command.process.communicate(b"\n")
    assert_named(sampler.recording, "job")


@in_namespaces
def test_a_debug_file_that_only_the_container_has(tmp_path):
    split = "objcopy --only-keep-debug job job.debug && strip job"
    assert_named(recorded_to_its_end(in_container(tmp_path / "box", built("hidden.c"), split)), "job")


@needs("root", "program:chroot")
def test_a_chroot_that_has_gone(tmp_path):
    (tmp_path / "jail").mkdir()
    shutil.copy(built("hidden.c", "-static"), tmp_path / "jail/job")
    recording = recorded_to_its_end(["chroot", tmp_path / "jail", "/job"])
    shutil.rmtree(tmp_path / "jail")
    assert_named(recording, "job")


@in_namespaces
@needs("x86_64")
def test_a_map_that_is_written_at_exit_in_a_container(tmp_path):
    script = f"exec 3< {built('jit.c', '-w')} && mount -t tmpfs none /tmp && exec /proc/self/fd/3 anonymous map wait"
    assert_named(recorded_to_its_end(["unshare", "-mpf", "sh", "-c", script]), "[jit]", "compiled")


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_program_in_a_memfd(build_id):
    program = built("hidden.c", f"-Wl,--build-id={build_id}")
    assert_named(recorded_to_its_end([sys.executable, "-S", "-c", FROM_MEMFD, program]), "memfd:job")


def test_a_program_that_was_replaced_while_it_ran(tmp_path):
    shutil.copy(built("hidden.c"), tmp_path / "job")
    with waiting(tmp_path / "job") as child:
        os.replace(shutil.copy(built("main.c"), tmp_path / "new"), tmp_path / "job")
        with perfev.Sampler("cpu-clock:u", target=perfev.Process(child.pid)) as sampler:
            sampler.recording  # noqa: B018  (this takes the names so far)
            child.communicate(b"\n")
    assert_named(sampler.recording, "job")


def test_code_that_is_copied_to_anonymous_memory_before_or_during_the_recording():
    assert_named(recorded_to_its_end([built("hidden.c"), "copy"]), "hidden")
    with (
        waiting(built("hidden.c"), "copy") as child,
        perfev.Sampler("cpu-clock:u", target=perfev.Process(child.pid)) as s,
    ):
        child.communicate(b"\n")
    assert_named(s.recording, "hidden")


def test_an_ordinary_program_adds_nothing_and_leaves_nothing_open():
    recorded_to_its_end([built("hidden.c")])
    before = os.listdir("/proc/self/fd")
    assert recorded_to_its_end([built("hidden.c")])._parts == {}
    assert os.listdir("/proc/self/fd") == before


def test_an_excerpt_has_the_symbols_but_neither_code_nor_debug_data():
    with Elf(open(built("hidden.c", "-g"), "rb")) as whole:
        (excerpt,) = excerpts.from_part(excerpts.to_part([excerpts.excerpt_of(whole, "/job", 7)]))
        with Elf(excerpt.open()) as part:
            for name in ".symtab", ".strtab", ".eh_frame", ".plt":
                assert part.contents(part.section(name)) == whole.contents(whole.section(name)) != b""
            assert not any(part.contents(part.section(".text")))
            assert part.contents(part.section(".debug_info")) == b""
