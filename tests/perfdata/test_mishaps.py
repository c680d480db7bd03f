"""Files that change or go while they are used, pipes that nobody reads, and output that is mixed into a recording."""

import gzip
import io
import os
import shutil
import subprocess
import sys

import pytest

import perfev
from perfev import Attr, FormatError, PerfevWarning, SampleType
from perfev.perfdata import source

from support import needs
from support.encoding import pipe_file, record, seekable_file, words
from support.workload import Pages

ATTR = Attr(type=1, config=5, sample_type=SampleType.IP | SampleType.TIME, sample_id_all=True)
MESSAGES = b"[ perf record: Woken up 1 times to write data ]\n[ perf record: Captured and wrote 0.000 MB - ]\n"
READERS = pytest.mark.parametrize(
    "read", [lambda *args, **more: [perfev.load(*args, **more)], perfev.stream], ids=["load", "stream"]
)


def rounds(count):
    return [record(9, words(time, time)) + record(68, b"") for time in range(1, count + 1)]


def times(recordings):
    return [time for recording in recordings for time in recording.samples["time"].tolist()]


@pytest.mark.parametrize("make", [pipe_file, seekable_file])
@pytest.mark.parametrize("into_a_record", [0, 5])
@pytest.mark.parametrize("partial", [False, True])
def test_a_file_that_shrinks_while_it_is_streamed(make, into_a_record, partial, tmp_path):
    path = tmp_path / "file"
    path.write_bytes(make([ATTR], rounds(1000)))
    batches = perfev.stream(path, batch_size=1000, partial=partial)
    first = next(batches)
    os.truncate(path, len(make([ATTR], rounds(500))) + into_a_record)
    if partial:
        rest = list(batches)
        assert (times([first, *rest]), rest[-1].metadata.truncated) == (list(range(1, 501)), True)
    else:
        with pytest.raises(FormatError, match="shrank"):
            list(batches)


@READERS
@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
@pytest.mark.parametrize("repeats", [1, 1000])
def test_messages_after_a_piped_recording(read, wrap, repeats):
    data = wrap(pipe_file([ATTR], rounds(3)) + MESSAGES * repeats)
    with pytest.warns(PerfevWarning, match=r"text '\[ perf record.*follows the last record.*2>&1"):
        (*_, last) = batches = list(read(io.BytesIO(data)))
    assert (times(batches), last.metadata.truncated) == ([1, 2, 3], False)


@READERS
def test_text_before_or_among_the_records(read):
    with pytest.raises(FormatError, match=r"text 'Lowering the rate\\n' before the recording.*2>&1"):
        list(read(io.BytesIO(b"Lowering the rate\n" + pipe_file([ATTR], rounds(3)))))
    # There are enough records after the text that it could pass for the header of a long one.
    data = pipe_file([ATTR], [*rounds(2), b"hello\n", *rounds(3000)[2:]])
    with pytest.raises(FormatError, match=r"text 'hello' among its records.*2>&1"):
        list(read(io.BytesIO(data)))
    assert times(read(io.BytesIO(data), partial=True)) == [1, 2]


@READERS
@pytest.mark.parametrize("outer", [False, True])
def test_a_few_bytes_cannot_make_a_flood_of_sideband_records(read, outer):
    forks, compress = record(7, words(1, 1, 0, 0)) * 200_000, source.zstd_module().compress
    data = compress(pipe_file([ATTR], [forks])) if outer else pipe_file([ATTR], [record(81, compress(forks))])
    with pytest.raises(FormatError, match=r"records that are not samples.*raise max_ratio"):
        list(read(io.BytesIO(data)))
    assert sum(len(batch._index.other_places) for batch in read(io.BytesIO(data), max_ratio=10**6)) == 200_000


@pytest.mark.slow
@pytest.mark.parametrize("destination", ["path", "f'/dev/fd/{fd}'", "open(fd, 'wb')", "open(fd, 'wb', buffering=0)"])
@pytest.mark.parametrize("writer", ["perfev.save", "perfev.analysis.write_pprof"])
def test_ctrl_c_ends_a_write_to_a_pipe_that_nobody_reads(writer, destination, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "file").write_bytes(pipe_file([ATTR], rounds(5000)))
    code = f"""
import os, signal, threading, time, warnings, perfev, perfev.analysis
warnings.simplefilter("ignore")
recording, path = perfev.load("file"), "fifo"
fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
os.write(fd, bytes(1 << 20))
os.set_blocking(fd, True)

def interrupt_when_blocked():
    while "pipe_write" not in open(f"/proc/self/task/{{os.getpid()}}/wchan").read():
        time.sleep(0.01)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt_when_blocked, daemon=True).start()
try:
    {writer}(recording, {destination})
except KeyboardInterrupt:
    print("ended")
"""
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, timeout=200).stdout
        == b"ended\n"
    )


@needs("perf_event")
class TestOutput:
    @pytest.mark.parametrize("was_there", [False, True])
    @pytest.mark.parametrize("is_replaced", [False, True])
    def test_a_file_that_is_removed_meanwhile_is_made_again(self, was_there, is_replaced, tmp_path):
        if was_there:
            (tmp_path / "file").write_bytes(b"old")
        pages = Pages(100)
        with perfev.Sampler("minor-faults", fields=["addr"], output=tmp_path / "file"):
            pages.touch()
            (being_written,) = tmp_path.glob("*.partial" if was_there else "file")
            being_written.unlink()
            if is_replaced:
                being_written.write_bytes(b"somebody else's")
        assert pages.within(perfev.load(tmp_path / "file").samples)["addr"].tolist() == pages.addresses
        assert len(os.listdir(tmp_path)) == (2 if was_there and is_replaced else 1)

    def test_a_folder_that_is_removed_meanwhile_is_an_error(self, tmp_path):
        (tmp_path / "folder").mkdir()
        with pytest.raises(perfev.ResourceError, match="folder/file: it was removed"):
            with perfev.Sampler("minor-faults", output=tmp_path / "folder/file"):
                shutil.rmtree(tmp_path / "folder")

    def test_a_failure_to_rename_leaves_the_whole_recording(self, tmp_path):
        (tmp_path / "file").write_bytes(b"old")
        with pytest.raises(perfev.ResourceError, match=r"All of it is in .*\.partial"):
            with perfev.Sampler("minor-faults", output=tmp_path / "file"):
                (tmp_path / "file").unlink()
                (tmp_path / "file").mkdir()
        (whole,) = tmp_path.glob("*.partial")
        assert not perfev.load(whole).metadata.truncated

    @needs("root", "program:unshare", "program:mount")
    @pytest.mark.parametrize(
        "code",
        [
            "with perfev.Sampler('minor-faults/name=new/', output='inside'): pass",
            "with perfev.Sampler('minor-faults/name=new/') as sampler: pass\nperfev.save(sampler.recording, 'inside')",
        ],
        ids=["output", "save"],
    )
    def test_a_file_that_is_a_mount_point_gets_the_recording(self, code, tmp_path):
        (tmp_path / "outside").write_bytes(b"old" * 1_000_000)
        (tmp_path / "inside").touch()
        script = 'mount --bind outside inside && exec "$0" -c "$1"'
        command = ["unshare", "--mount", "sh", "-c", script, sys.executable, f"import perfev\n{code}"]
        subprocess.run(command, cwd=tmp_path, check=True)
        assert perfev.load(tmp_path / "outside").events[0].name == "new"
        assert (tmp_path / "outside").stat().st_size < 1_000_000
        assert sorted(os.listdir(tmp_path)) == ["inside", "outside"]
