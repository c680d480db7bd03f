"""The part of a Sampler that gets the Python frames. _native/python_frames.h describes how."""
