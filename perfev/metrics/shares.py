"""Which generic event is a share of which. The built-in miss rates and the figures of ``perfev stat`` both go by it."""

_WHOLES = {
    "branch-misses": "branches",
    "cache-misses": "cache-references",
    "stalled-cycles-frontend": "cycles",
    "stalled-cycles-backend": "cycles",
}


def whole_of(event: str) -> str | None:
    """The event that this one is a share of: "branches" for "branch-misses", "LLC-loads" for "LLC-load-misses"."""
    if event in _WHOLES:
        return _WHOLES[event]
    if event.endswith("-prefetch-misses"):
        return event.removesuffix("-misses") + "es"
    if event.endswith("-misses"):
        return event.removesuffix("-misses") + "s"
    return None
