"""The same as `uqdiff evaluate`; run with --help for the options."""

import sys

from uqdiff.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
