"""The `uqdiff` command, which train.py and evaluate.py also call."""

import ctypes
import logging
import os
import platform
import signal
import sys
import threading
from collections.abc import Sequence

from uqdiff.cli.flags import make_parser
from uqdiff.support.errors import UqdiffError

_GLIBC = {"MMAP_THRESHOLD": (-3, 2**25), "TRIM_THRESHOLD": (-1, 2**30)}  # mallopt's parameter, and bytes


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def _repeat_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a finaliser, and h5py runs many. Send it again."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(lost)


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(make_parser().parse_args(argv))
    function = options.pop("function")
    log, handler = logging.getLogger("uqdiff"), logging.StreamHandler(sys.stdout)
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    keep_freed_memory()
    hook, sys.unraisablehook = sys.unraisablehook, _repeat_interrupt
    try:
        function(**options)
    except (UqdiffError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to resume.", file=sys.stderr)
        return 128 + signal.SIGINT
    finally:
        log.removeHandler(handler)
        sys.unraisablehook = hook
    return 0


def keep_freed_memory() -> None:
    """Stop glibc from returning each freed activation to the system, and faulting it in again next pass.

    It holds for the rest of the process and for its workers, so the commands call it and the API does not.
    """
    if platform.libc_ver()[0] == "glibc":
        for name, (parameter, value) in _GLIBC.items():
            ctypes.CDLL(None).mallopt(parameter, int(os.environ.setdefault(f"MALLOC_{name}_", str(value))))
