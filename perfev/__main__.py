"""``python -m perfev``."""

import sys

from perfev.frontends.cli import main

if __name__ == "__main__":
    sys.exit(main())
