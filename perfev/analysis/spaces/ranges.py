"""Address ranges in which what comes later covers what was there before.

A change gives a new set of ranges and leaves the old one as it was, and the two share nearly all of their memory. So
a fork copies nothing, and every past state of a process can be kept.

The ranges are kept in a treap: a binary search tree by address, in which each node also has a random priority that
is at least that of its children. That keeps the tree shallow. A change copies only the nodes on its way down.
"""

from typing import Any, Generic, TypeAlias, TypeVar

_T = TypeVar("_T")
END_OF_ADDRESSES = 2**64

# A node is (priority, start, end, owner, lower, higher). Plain tuples are several times faster to make than objects.
_Node: TypeAlias = tuple[int, int, int, Any, "_Node | None", "_Node | None"]


class Ranges(Generic[_T]):
    """Ranges that do not overlap, each with an owner."""

    __slots__ = ("_root",)

    def __init__(self, root: _Node | None = None) -> None:
        self._root = root

    def assigned(self, start: int, size: int, owner: _T | None) -> "Ranges[_T]":
        """The ranges after one was given to ``owner``, or to nobody. Earlier owners keep what lies outside it."""
        end = min(start + size, END_OF_ADDRESSES)
        if end <= start:
            return self
        below, rest = _split(self._root, start)
        _, above = _split(rest, end)
        if owner is not None:
            below = _joined(below, _leaf(start, end, owner))
        return Ranges(_joined(below, above))

    def find(self, address: int) -> tuple[_T | None, int]:
        """The owner of an address, and the address up to which the answer stays the same."""
        node = self._root
        next_start = END_OF_ADDRESSES
        while node is not None:
            _, start, end, owner, lower, higher = node
            if address < start:
                next_start = start
                node = lower
            elif address >= end:
                node = higher
            else:
                return owner, end
        return None, next_start


def _leaf(start: int, end: int, owner: object) -> _Node:
    # Python's hash of bytes differs in each process, so a recording cannot be made to give a deep tree.
    return hash(start.to_bytes(8, "little")), start, end, owner, None, None


def _split(node: _Node | None, address: int) -> tuple[_Node | None, _Node | None]:
    """A tree of all that is below the address, and one of the rest. A range across the address is cut in two."""
    below, above, cut_off = _split_off(node, address)
    return below, _joined(cut_off, above)


def _split_off(node: _Node | None, address: int) -> tuple[_Node | None, _Node | None, _Node | None]:
    """The upper part of a range that was cut comes apart from the two trees, because it has a new priority."""
    if node is None:
        return None, None, None
    priority, start, end, owner, lower, higher = node
    if address <= start:
        below, above, cut_off = _split_off(lower, address)
        return below, (priority, start, end, owner, above, higher), cut_off
    if address >= end:
        below, above, cut_off = _split_off(higher, address)
        return (priority, start, end, owner, lower, below), above, cut_off
    return (priority, start, address, owner, lower, None), higher, _leaf(address, end, owner)


def _joined(below: _Node | None, above: _Node | None) -> _Node | None:
    """One tree from two, where all of the first lies below all of the second."""
    if below is None or above is None:
        return below or above
    if below[0] >= above[0]:
        priority, start, end, owner, lower, higher = below
        return priority, start, end, owner, lower, _joined(higher, above)
    priority, start, end, owner, lower, higher = above
    return priority, start, end, owner, _joined(below, lower), higher
