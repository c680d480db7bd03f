"""``python -m perfev``."""

import sys

from perfev.frontends.cli import run

if __name__ == "__main__":
    sys.exit(run())
