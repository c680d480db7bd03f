"""A Command has this folder on its PYTHONPATH. What is here runs on any Python, and imports nothing of perfev."""
