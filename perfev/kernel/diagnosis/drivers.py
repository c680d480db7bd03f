"""Rules of single drivers, which answer each with a bare EINVAL."""

from perfev.abi.enums import BranchSampleType, SampleType
from perfev.abi.event import Encoding
from perfev.errors import UnsupportedError
from perfev.events import traits
from perfev.kernel.diagnosis.attempt import Attempt, Finding
from perfev.kernel.syscall import errno_of

_LEAST_IBS_PERIODS = {"ibs_op": 144, "ibs_fetch": 16}
_ORDINARY_PERIOD = 1 << 16


def broken_rule(attempt: Attempt) -> Finding | None:
    for rule in _ibs, _branch_sampling, _top_down:
        if cause := rule(attempt):
            return Finding(UnsupportedError, cause)
    return None


def _ibs(attempt: Attempt) -> str | None:
    attr, pmu = attempt.attr, attempt.pmu
    if pmu is None or pmu.name not in _LEAST_IBS_PERIODS:
        return None
    plain = attr.replace(**dict.fromkeys(traits.EXCLUSIONS, 0), sample_period=_ORDINARY_PERIOD, freq=False)
    if not attempt.is_cpu_wide and not attempt.works(plain, alone=True):
        on_a_cpu = plain.replace(disabled=True, inherit=False, inherit_thread=False, enable_on_exec=False)
        if errno_of(on_a_cpu, -1, attempt.host.online_cpus[0]) == 0:
            return "this kernel's IBS cannot follow a task; use the Cpus target"
    if not attr.freq and attempt.works(attr.replace(sample_period=_ORDINARY_PERIOD)):
        least = _LEAST_IBS_PERIODS[pmu.name]
        if not attr.sample_period:
            return f"{pmu.name} can only sample; use Sampler"
        if attr.sample_period < least:
            return f"the period {attr.sample_period} is too short for {pmu.name}; current kernels need {least}"
    if (attr.exclude_kernel or attr.exclude_user) and attempt.works(plain):
        if "swfilt" in pmu.term_names:
            return "IBS tells user from kernel only with the term swfilt=1"
        return "this kernel's IBS cannot tell user from kernel; drop modifiers such as :u, and select by cpumode"
    return None


def _branch_sampling(attempt: Attempt) -> str | None:
    """Zen 3 has BRS, which starts recording branches only when the one event that counts them overflows."""
    attr, pmu = attempt.attr, attempt.pmu
    if pmu is None or "branch-brs" not in pmu.alias_names or SampleType.BRANCH_STACK not in attr.sample_type:
        return None
    if not attempt.works(attr.replace(sample_type=attr.sample_type ^ SampleType.BRANCH_STACK)):
        return None
    modes = BranchSampleType.USER | BranchSampleType.KERNEL | BranchSampleType.HV
    if attr.branch_sample_type | modes != BranchSampleType.ANY | modes:
        return "this CPU's branch sampling (BRS) cannot filter by the kind of branch; use branches='any'"
    return (
        "this CPU's branch sampling (BRS) works only on the event branch-brs, with a fixed period above 16, "
        "as in cpu/branch-brs,period=100003/"
    )


def _top_down(attempt: Attempt) -> str | None:
    pmu = attempt.pmu
    if not (pmu and "slots" in pmu.alias_names and traits.is_top_down_metric(Encoding(attempt.attr, pmu.name))):
        return None
    if attempt.attr.sample_period:
        return "a top-down metric cannot sample"
    if attempt.group_fd < 0:
        return "a top-down metric opens only in a group that the event slots leads"
    return None
