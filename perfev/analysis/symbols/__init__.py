"""Names for located addresses.

``images.py`` says which image a place belongs to. ``resolver.py`` loads a source of names for each image, from
``binaries.py``, ``kernel.py`` or ``jit.py``, and makes the table of frames.
"""
