"""The order of metrics in a table, where top-down is a tree, and which of them is the bottleneck."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfev.metrics.formula import Definition

# These slots are not lost to the program: it used them, or the core's other thread did.
_NOT_WASTED = "retiring", "tma_retiring", "smt_contention"


class Node(NamedTuple):
    definition: Definition
    value: float | None
    exceeds_threshold: bool | None


def _children(nodes: Sequence[Node]) -> dict[int | None, list[int]]:
    """The positions below each position. Under None are those whose parent is not there."""
    positions = {(node.definition.origin, node.definition.name): number for number, node in enumerate(nodes)}
    children: dict[int | None, list[int]] = {}
    for number, node in enumerate(nodes):
        parent = positions.get((node.definition.origin, node.definition.parent or ""))
        children.setdefault(parent, []).append(number)
    return children


def walk(nodes: Sequence[Node]) -> Iterator[tuple[int, int]]:
    """Each position with its depth, parents before their children."""
    children = _children(nodes)
    seen = set()
    # Damaged tables can make metrics each other's parents. No root leads to those, so each is a start too.
    pending = [(number, 0) for number in reversed([*children.get(None, []), *range(len(nodes))])]
    while pending:
        number, depth = pending.pop()
        if number not in seen:
            seen.add(number)
            yield number, depth
            pending += [(child, depth + 1) for child in reversed(children.get(number, []))]


def bottleneck(nodes: Sequence[Node]) -> int | None:
    """The position reached from level 1 by taking the largest share that its threshold does not rule out."""
    children = _children(nodes)
    level = [number for number in children.get(None, []) if nodes[number].definition.parent == ""]
    level = [number for number in level if nodes[number].definition.name not in _NOT_WASTED]
    if len(level) < 2:  # one share alone says nothing about the others
        return None
    worst = None
    while candidates := [number for number in level if _deserves_a_look(nodes[number])]:
        worst = max(candidates, key=lambda number: _percentage(nodes[number]))
        level = children.get(worst, [])
    return worst


def _deserves_a_look(node: Node) -> bool:
    return _percentage(node) > 0 and node.exceeds_threshold is not False


def _percentage(node: Node) -> float:
    return (node.value or 0.0) * (100 if node.definition.is_share else 1)
