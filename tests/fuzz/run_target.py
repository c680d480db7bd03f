"""Hand one Python target to Atheris. The arguments after its name are libFuzzer's."""

import sys

import atheris
import numpy  # noqa: F401  (first, so that it is not instrumented)

with atheris.instrument_imports(include=["perfev"]):
    import perfev.events.resolve
    import perfev.perfdata.read
    import perfev.perfdata.save

    from support.fuzz_targets import TARGETS

assert "build/fuzz" in perfev.__file__, "this is not the build that has the sanitizers"
atheris.Setup([sys.argv[0], *sys.argv[2:]], TARGETS[sys.argv[1]])
atheris.Fuzz()
