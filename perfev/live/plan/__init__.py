"""Deciding which attrs and groups to open. Nothing here opens an event or warns, so it works for any Host."""
