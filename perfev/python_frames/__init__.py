"""Python frames: the agent that a sampled process loads, and the names that a recording keeps."""
