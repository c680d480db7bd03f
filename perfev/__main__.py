"""``python -m perfev``."""

import sys

from perfev.cli import main

if __name__ == "__main__":
    sys.exit(main())
