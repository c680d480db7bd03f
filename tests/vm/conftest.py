import gc

from vm.inside import GUEST


def pytest_collection_finish():
    # Every check for leaks collects garbage, and walking pytest's own objects takes a guest most of a second.
    if GUEST:
        gc.freeze()
