import signal
import subprocess
import sys
import time

import pytest


class Cli:
    """Runs ``python -m perfev`` in an empty folder, away from the terminal of whoever runs the tests."""

    def __init__(self, folder):
        self.folder, self._started = folder, []

    def start(self, *arguments, **keywords):
        keywords = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            # The tests may run as a script's background job, which ignores SIGINT.
            "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **keywords,
        }
        argv = [sys.executable, "-m", "perfev", *map(str, arguments)]
        return self.spawn(argv, start_new_session=True, **keywords)

    def spawn(self, argv, **keywords):
        self._started.append(subprocess.Popen(argv, cwd=self.folder, **keywords))
        return self._started[-1]

    def __call__(self, *arguments, status=0, **keywords):
        return self.finish(self.start(*arguments, **keywords), status)

    def finish(self, process, status=0):
        out, err = process.communicate(timeout=120)
        assert process.returncode == status, err
        assert "Traceback" not in str(err)
        return subprocess.CompletedProcess(process.args, status, out, err)

    def fails(self, *arguments, status=1, **keywords):
        """The message, which must be the only thing that is printed."""
        done = self(*arguments, status=status, **keywords)
        assert not done.stdout and len(done.stderr.splitlines()) == 1, done
        return done.stderr

    def waiting_toucher(self, pages):
        """A process that makes that many faults for each line that it reads, and then answers."""
        code = (
            "import mmap, sys\nprint(flush=True)\nfor _ in sys.stdin:\n"
            f"    m = mmap.mmap(-1, {pages} * mmap.PAGESIZE, flags=mmap.MAP_SHARED)\n"
            "    for at in range(0, len(m), mmap.PAGESIZE): m[at] = 1\n"
            "    print(flush=True)"
        )
        process = self.spawn([sys.executable, "-S", "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process.stdout.readline()
        return process

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def close(self):
        for process in self._started:
            with process:
                process.send_signal(signal.SIGKILL)


@pytest.fixture
def cli(tmp_path):
    runner = Cli(tmp_path)
    yield runner
    runner.close()


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """A real IPython shell with the extension loaded. It gives every form of an object, as a notebook's does."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    main, config = sys.modules["__main__"], Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path_factory.mktemp("ipython")))
    shell.display_formatter.active_types = shell.display_formatter.format_types
    shell.run_cell("%load_ext perfev\nimport perfev\nfrom support.workload import *").raise_error()
    yield shell
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main
