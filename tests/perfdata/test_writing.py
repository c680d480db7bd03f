import io
import os
import resource
import signal
import subprocess
import sys

import pytest

import perfev
from perfev import Attr, Sampler, SampleType

from support import encoding, needs, system, workload
from support.encoding import decoded, record, values_of, words
from support.workload import Pages


@pytest.mark.parametrize("order", ["little", "big"])
def test_every_field_survives(order):
    attrs, records, expected = encoding.random_recording(5, order, count=5000)
    file = io.BytesIO()
    perfev.save(decoded(attrs, records, order, fields=["ip"]), file)
    file.seek(0)
    assert list(map(values_of, perfev.load(file).samples)) == expected


@pytest.mark.parametrize(
    ("fields", "size"), [({}, 64), ({"sample_regs_intr": 1}, 104), ({"sig_data": 1}, 128), ({"config3": 1}, 136)]
)
def test_the_attr_is_as_small_as_it_can_be(fields, size, tmp_path):
    perfev.save(decoded([Attr(**fields)], []), tmp_path / "file")
    assert perfev.load(tmp_path / "file").events[0].attr.size == size


def test_selected_and_rewritten_samples_are_what_is_saved(tmp_path):
    recording = decoded([Attr(sample_type=SampleType.IP | SampleType.TID)], [record(9, words(n, 0)) for n in range(5)])
    perfev.save(recording.select([3, 1]).with_columns(tid=[7, 8]), tmp_path / "file")
    assert [(sample.ip, sample.tid) for sample in perfev.load(tmp_path / "file").samples] == [(1, 7), (3, 8)]
    assert recording.samples["tid"].tolist() == [0] * 5


def with_file_size_limit(work):
    def limited():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        work()

    system.in_child(limited)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    recording = decoded(*encoding.random_recording(1, count=2000)[:2])
    path = tmp_path / "perf.data"
    path.write_bytes(b"precious")
    path.chmod(0o640)
    with pytest.raises(OSError, match="too large"):
        with_file_size_limit(lambda: perfev.save(recording, path))
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"precious", ["perf.data"])

    (tmp_path / "link").symlink_to(path)
    perfev.save(recording, tmp_path / "link")
    assert (len(perfev.load(path).samples), path.stat().st_mode & 0o777, (tmp_path / "link").is_symlink()) == (
        2000,
        0o640,
        True,
    )
    for wrong, error in (
        (tmp_path, IsADirectoryError),
        (tmp_path / "no/folder", FileNotFoundError),
    ):
        with pytest.raises(error, match=str(wrong)):
            perfev.save(recording, wrong)


@needs("perf_event")
class TestOutput:
    def test_it_holds_what_a_recording_would(self, tmp_path):
        pages = Pages(5000)
        with Sampler("minor-faults", fields=["addr"], output=tmp_path / "file") as sampler:
            pages.touch()
        recording = perfev.load(tmp_path / "file")
        assert pages.within(recording.samples)["addr"].tolist() == pages.addresses
        assert (recording.lost, recording.metadata.hostname, os.listdir(tmp_path)) == (0, os.uname().nodename, ["file"])
        assert recording.wall_time()[0].astype("datetime64[s]").astype(int) == pytest.approx(
            (tmp_path / "file").stat().st_mtime, abs=60
        )
        for refused in lambda: sampler.recording, sampler.batches:
            with pytest.raises(perfev.StateError, match="output"):
                refused()

    @needs("format_lost")
    def test_its_losses_are_stored(self, tmp_path):
        command = perfev.Command(workload.toucher(10_000))
        with Sampler("minor-faults", target=command, ring_size=1, stack_size=1024, output=tmp_path / "file") as sampler:
            sampler.wait()
            count = sum(fd.read().value for fd in sampler.fds("minor-faults"))
        recording = perfev.load(tmp_path / "file")
        assert (len(recording.samples) + recording.lost, recording.lost_exact, recording.lost_samples) == (
            count,
            True,
            0,
        )
        assert sum(batch.lost for batch in perfev.stream(tmp_path / "file")) == recording.lost == sampler.lost > 0

    def test_a_failure_to_start_leaves_the_old_file(self, tmp_path):
        (tmp_path / "file").write_bytes(b"precious")
        with (
            pytest.raises(FileNotFoundError),
            Sampler("minor-faults", target=perfev.Command(["no-such-program"]), output=tmp_path / "file"),
        ):
            pass
        Sampler("minor-faults", output=tmp_path / "file").close()
        assert ((tmp_path / "file").read_bytes(), os.listdir(tmp_path)) == (b"precious", ["file"])

    def test_running_out_of_room_keeps_both_files(self, tmp_path):
        def work():
            with system.no_leaks(), pytest.raises(perfev.ResourceError, match=r"samples were not written.*\.partial"):
                with Sampler("minor-faults", output=tmp_path / "file"):
                    Pages(5000).touch()

        (tmp_path / "file").write_bytes(b"precious")
        with_file_size_limit(work)
        assert (tmp_path / "file").read_bytes() == b"precious"
        (partial,) = tmp_path.glob("*.partial")
        assert len(perfev.load(partial, partial=True).samples) > 100

    def test_what_a_killed_process_leaves(self, tmp_path):
        code = f"""
import os, time, perfev
with perfev.Sampler("minor-faults/name=mine/", output={str(tmp_path / "file")!r}):
    exec({workload.toucher(700)[-1]!r})
    time.sleep(0.6)
    os.kill(os.getpid(), 9)
"""
        assert subprocess.run([sys.executable, "-c", code]).returncode == -9
        with pytest.raises(perfev.FormatError, match=r"never finished.*partial=True"):
            perfev.load(tmp_path / "file")
        recording = perfev.load(tmp_path / "file", partial=True)
        assert (len(recording.samples) >= 700, recording.events[0].name, recording.metadata.truncated) == (
            True,
            "mine",
            True,
        )
        perfev.save(recording, tmp_path / "file")
        assert perfev.load(tmp_path / "file").metadata.truncated


@needs("perf_event")
def test_the_file_behind_standard_output_is_never_replaced(tmp_path):
    code = """
import perfev
with perfev.Sampler("minor-faults") as sampler:
    print("before")
perfev.save(sampler.recording, "/dev/stdout")
try:
    perfev.Sampler("minor-faults", output="/dev/stdout")
except OSError as error:
    print(error)
"""
    with open(tmp_path / "log", "w") as log:
        print("old", file=log, flush=True)
        subprocess.run([sys.executable, "-c", code], stdout=log, check=True)
    content = (tmp_path / "log").read_bytes()
    assert content.startswith(b"old\nbefore\n") and content.endswith(b"a regular file: '/dev/stdout'\n")
    assert perfev.load(io.BytesIO(content[len("old\nbefore\n") :])).events[0].name == "minor-faults"
