"""The limit on open descriptors, of which a Sampler needs one for each event, thread and CPU."""

import resource

from perfev.host import files

USUAL_SOFT_LIMIT = 1024
_raised_to: int | None = None


def is_raised() -> bool:
    """Whether the soft limit is the one that :func:`make_room_for` has set."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] == _raised_to


def make_room_for(descriptors: int) -> bool:
    """Whether that many more can be opened.

    The usual soft limit is only there for select(), and sampling NumPy's threads on 24 CPUs is already over it. So, as
    perf does, this raises it to the hard limit. Any other soft limit is somebody's choice, and stays.
    """
    global _raised_to
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = len(files.list_folder("/proc/self/fd")) + descriptors
    if soft == USUAL_SOFT_LIMIT and needed > soft * 3 // 4:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        soft = _raised_to = hard
    return needed < soft
