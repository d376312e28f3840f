"""Progress bars."""

import sys
from typing import Any

from tqdm import tqdm


def progress(*args: Any, **options: Any) -> Any:
    """Return a tqdm bar that appears only for slow work, and seldom redraws in a log file."""
    return tqdm(*args, delay=0.5, mininterval=0.2 if sys.stderr.isatty() else 20, **options)
