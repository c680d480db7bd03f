import errno
import os
import resource

import pytest

import perfev
from perfev import AccessError, Attr, Counters, ResourceError, Sampler, SampleType, TargetError, UnsupportedError
from perfev.kernel.diagnosis.attempt import Attempt
from perfev.kernel.diagnosis.opening import explain
from perfev.kernel.syscall import DUMMY

from support import needs, system, workload
from support.hosts import MadeUpMachine
from support.workload import SLACK, Pages

pytestmark = needs("perf_event")
ORDINARY_USER = needs("paranoid_2")


def refusal(kind, code, message, call):
    with system.no_leaks():
        with pytest.raises(kind, match=message) as caught:
            call()
        assert isinstance(caught.value, OSError)
        assert caught.value.errno == code


@needs("no_hardware_pmu")
@pytest.mark.parametrize("name", ["cycles", "LLC-load-misses", "r01c2"])
def test_no_hardware_pmu(name):
    refusal(
        UnsupportedError,
        errno.ENOENT,
        f"{name}: this machine has no hardware PMU.*minor-faults",
        lambda: Counters("task-clock", name),
    )


@needs("hardware_pmu", "workload")
def test_with_a_hardware_pmu_instructions_are_counted():
    spin = workload.library().spin
    with Counters("instructions:u", target=perfev.Thread()) as counters:
        spin(10**8)
    assert counters.read()["instructions:u"].value == pytest.approx(2e8, rel=0.02)


@ORDINARY_USER
def test_an_ordinary_user_counts_faults_in_user_mode():
    def count():
        pages = Pages(1000)
        with Counters("minor-faults", "task-clock") as counters:
            pages.touch()
        return counters.read()

    counts = system.unprivileged(count)
    assert 1000 <= counts["minor-faults"].value < 1000 + SLACK
    assert (counts["minor-faults"].user_only, counts["task-clock"].user_only) == (True, False)
    assert "user only" in repr(counts)


@ORDINARY_USER
def test_an_ordinary_user_samples_page_sizes_and_user_stacks():
    def sample():
        pages = Pages(100)
        with Sampler("minor-faults", fields=["addr", "data_page_size", "callchain"]) as sampler:
            pages.touch()
        return sampler.attrs[0], sampler.recording.events[0].user_only, pages.within(sampler.recording.samples)

    attr, user_only, samples = system.unprivileged(sample)
    assert attr.exclude_kernel and attr.exclude_callchain_kernel and user_only
    assert samples["data_page_size"].tolist() == [workload.PAGE] * 100


@ORDINARY_USER
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Counters("context-switches"), "context-switches: it fires only in the kernel.*paranoid=1"),
        (lambda: Counters("minor-faults", "cpu-migrations"), "cpu-migrations: it fires only in the kernel"),
        (lambda: Counters("minor-faults:k"), "measuring kernel mode.*paranoid is 2"),
        (lambda: Sampler("minor-faults", fields=["phys_addr"]), "phys_addr needs privilege.*CAP_PERFMON"),
        (lambda: Counters("cpu-clock", target=perfev.Cpus()), "a whole CPU.*paranoid=0"),
        (lambda: Sampler("cpu-clock", track=["namespaces"]), "namespaces needs CAP_PERFMON"),
    ],
)
def test_what_an_ordinary_user_may_not(call, message):
    system.unprivileged(lambda: refusal(AccessError, errno.EACCES, message, call))
    assert issubclass(AccessError, PermissionError)


@needs("root")
def test_the_process_of_another_user():
    def attach():
        refusal(
            AccessError,
            errno.EACCES,
            "another user's",
            lambda: Counters("task-clock", target=perfev.Process(os.getppid())),
        )

    system.unprivileged(attach)


@needs("x86_64")
@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOSYS])
def test_seccomp(code):
    def filtered():
        system.forbid_perf_event_open(code)
        for kind in Counters, Sampler:
            refusal(AccessError, code, "seccomp filter.*--cap-add PERFMON", lambda kind=kind: kind("minor-faults"))

    system.in_child(filtered)


@pytest.mark.parametrize("kind", [Counters, Sampler])
def test_the_descriptor_limit_at_every_step(kind):
    def limited():
        kind("minor-faults", "cpu-clock").close()
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        fillers = []
        while not fillers or fillers[-1] < max(map(int, os.listdir("/proc/self/fd"))) - 1:
            fillers.append(os.dup(0))
        before, failures = system.holdings(), 0
        for spare in range(200):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/proc/self/fd"))) + spare, hard))
            try:
                kind("minor-faults", "cpu-clock").close()
                return failures
            except ResourceError as error:
                assert error.errno == errno.EMFILE and "ulimit -n" in str(error)
                failures += 1
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
            assert system.holdings() == before
        return None

    assert system.in_child(limited) >= 2


def test_the_usual_soft_limit_is_raised_only_when_it_is_in_the_way():
    def limits():
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
        for count in 10, 1100:
            Counters([perfev.parse_event("faults").named(f"copy {n}") for n in range(count)]).close()
            yield resource.getrlimit(resource.RLIMIT_NOFILE)[0]

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < 2048:
        pytest.skip("needs a hard limit of 2,048 descriptors")
    assert system.in_child(lambda: list(limits())) == [1024, hard]


@ORDINARY_USER
def test_the_locked_memory_budget():
    def limited():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
        refusal(
            ResourceError,
            errno.EPERM,
            "64 MiB.*perf_event_mlock_kb.*ulimit -l",
            lambda: Sampler("minor-faults", ring_size=64 << 20),
        )
        pages = Pages(100)
        with Sampler("minor-faults", fields=["addr"]) as sampler:  # the default shrinks to fit
            pages.touch()
        assert len(pages.within(sampler.recording.samples)) == 100

    system.unprivileged(limited, user=65533)  # the budget is a user's, and other tests spend nobody's meanwhile


def test_the_maximum_sample_rate():
    rate = perfev.Host().max_sample_rate
    refusal(
        perfev.SystemCallError,
        errno.EINVAL,
        f"maximum sample rate, {rate}",
        lambda: Sampler("cpu-clock", frequency=rate + 1),
    )


def test_fields_that_the_kernel_is_too_old_for():
    future = Attr.from_bytes(bytes(DUMMY.replace(size=512))[:-1] + b"\1")
    refusal(UnsupportedError, errno.E2BIG, r"too old for .* has \d+ bytes", lambda: perfev.perf_event_open(future))
    refusal(
        UnsupportedError,
        errno.EINVAL,
        "too old for bit 50 of sample_type",
        lambda: Sampler("cpu-clock", fields=1 << 50),
    )


def test_a_refused_field_is_dated_by_the_kernel_release(tmp_path, monkeypatch):
    # No machine here has so old a kernel, so its answers are made up.
    host = MadeUpMachine(tmp_path).setting("osrelease", "5.10.0").host
    attempt = Attempt("it", DUMMY.replace(sample_type=SampleType.WEIGHT_STRUCT), host=host)
    monkeypatch.setattr(Attempt, "works", lambda _, attr=None, alone=False: attr is not None and not attr.sample_type)
    assert "5.10.0, is too old for weight_struct, which came with Linux 5.12" in str(explain(attempt, errno.EINVAL))


def test_targets_that_are_not_there():
    for target, code, message in [
        (perfev.Process(2**22 + 5), errno.ESRCH, "no process"),
        (perfev.Thread(2**22 + 5), errno.ESRCH, "no process or thread"),
        (perfev.Cpus([5000]), errno.ENODEV, "CPU 5000 is not online"),
        (perfev.Cgroup("/no/such/group"), errno.ENOENT, "no cgroup"),
    ]:
        refusal(TargetError, code, message, lambda target=target: Counters("task-clock", target=target))
    refusal(TargetError, errno.EINVAL, "CPU 50000 is not online", lambda: perfev.perf_event_open(DUMMY, cpu=50000))
    with pytest.raises(TypeError, match=r"Process\(123\)"):
        Counters("task-clock", target=123)


def test_a_software_event_has_no_branch_stack():
    refusal(UnsupportedError, errno.EOPNOTSUPP, "has no branch stack", lambda: Sampler("cpu-clock", branches="any"))


@needs("root", "pmu:msr")
def test_a_pmu_that_only_counts():
    refusal(UnsupportedError, errno.EINVAL, "cannot sample", lambda: Sampler("msr/tsc/"))
    refusal(UnsupportedError, errno.EINVAL, "cannot tell user from kernel", lambda: Counters("msr/tsc/u"))
    attr = perfev.parse_event("msr/tsc/u").attrs[0]
    refusal(UnsupportedError, errno.EINVAL, "cannot tell user from kernel", lambda: perfev.perf_event_open(attr))


def test_only_a_leader_can_be_pinned():
    refusal(perfev.SystemCallError, errno.EINVAL, "only the leader", lambda: Counters("{task-clock,minor-faults:D}"))


def test_page_faults_cannot_give_physical_addresses():
    with pytest.warns(perfev.PerfevWarning, match="minor-faults") as caught:
        Sampler("page-faults", fields=["addr", "data_page_size"]).close()
    assert caught[0].filename == __file__
