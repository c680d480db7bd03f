"""Programs and libraries: reading ELF, finding the right file, and demangling names.

Counting and sampling use this package, so nothing in it imports NumPy.
"""
