"""From a name to an Event."""
