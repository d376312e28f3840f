"""The `uqdiff` command, which train.py and evaluate.py also call."""

import logging
import signal
import sys
from collections.abc import Sequence

from uqdiff.cli.allocator import keep_freed_memory
from uqdiff.cli.commands import COMMANDS
from uqdiff.cli.parser import make_parser
from uqdiff.errors import UqdiffError


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(make_parser().parse_args(argv))
    command = options.pop("command")
    log, handler = logging.getLogger("uqdiff"), logging.StreamHandler(sys.stdout)
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    keep_freed_memory()
    try:
        COMMANDS[command](**options)
    except (UqdiffError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to resume.", file=sys.stderr)
        return 128 + signal.SIGINT
    finally:
        log.removeHandler(handler)
    return 0
