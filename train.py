"""The same as `uqdiff train`; run with --help for the options."""

import sys

from uqdiff.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
