"""The command line and the magics, and the commands that they share."""
