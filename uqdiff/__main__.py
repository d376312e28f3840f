"""`python -m uqdiff` is the `uqdiff` command."""

import sys

from uqdiff.cli import main

if __name__ == "__main__":
    sys.exit(main())
