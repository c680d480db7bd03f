"""Finding out what this machine and this user can measure."""
