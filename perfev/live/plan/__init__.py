"""Deciding which attrs and groups to open. Nothing here makes a system call."""
