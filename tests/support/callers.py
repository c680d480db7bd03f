"""The stacks that programs/callers.c is known to have, and recordings of it."""

import collections

import perfev

from support.programs import stack_names

HITS = 20
# For each mode, its own functions that lead to hit(), innermost first.
CHAINS = {
    "plain": ["hit", "inner", "outer", "main"],
    "recurse 5 100": ["hit", *["recurse"] * 5, "main"],
    "realigned": ["hit", "realigned", "main"],
    "noreturn": ["hit", "never_returns", "ends_in_call", "main"],
    "signal": ["hit", "handler", "crashes", "main"],
    "thread": ["hit", "in_thread"],
    "fork": ["hit", "inner", "outer", "main"],
    "jit": ["hit", "run_generated", "main"],
}
_OWN = {name for chain in CHAINS.values() for name in chain} | {"read_clock", "call_library", "fault_in_stub"}


def record(program, mode, call_graph, event="minor-faults:u", **options):
    """The ring holds all the samples of a short run, so that a loaded machine loses none."""
    command = perfev.Command([program, *mode.split()])
    with perfev.Sampler(event, target=command, call_graph=call_graph, ring_size=8 << 20, **options) as sampler:
        pass
    assert command.returncode == 0
    return sampler.recording


def own_stacks(samples):
    """How often each stack occurs, with only the program's own functions, and with the reason why it is truncated."""
    stacks = (tuple(name for name in names if name in _OWN) for names in stack_names(samples))
    return collections.Counter(zip(stacks, samples["truncated_by"].tolist(), strict=True))


def stacks_of_hits(recording, **options):
    samples = perfev.symbolize(recording, **options)
    return own_stacks(samples[samples["symbol"] == "hit"])


def assert_hits(recording, chain, reason="", **options):
    """A few more faults can fall in hit(): on its code, and on the stack."""
    found = stacks_of_hits(recording, **options)
    assert list(found) == [(tuple(chain), reason)]
    assert HITS <= found.total() <= HITS + 3
