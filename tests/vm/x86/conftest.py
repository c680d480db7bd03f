import pytest
from vm.guests import GUESTS
from vm.inside import GUEST

from support.system import pinned


@pytest.fixture(autouse=True)
def on_the_first_cpu(request):
    """A period is counted apart on each CPU, so exact numbers of samples need a thread that stays on one."""
    guests = [name for name, guest in GUESTS.items() if f"x86/{request.path.stem}" in guest.exists_for]
    if GUEST not in guests:
        pytest.skip(f"needs the {' or '.join(guests)} guest: make test-vm")
    with pinned(0):
        yield
