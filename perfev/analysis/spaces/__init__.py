"""What each process had mapped, and what each thread was called, at the time of each sample.

There are two steps. ``replay.py`` goes through the sideband records and gives address spaces that never change.
``locate.py`` then finds addresses in those, as often as needed and in any order.
"""
