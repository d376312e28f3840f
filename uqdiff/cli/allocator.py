"""A setting of the C library that speeds up networks on a CPU (docs/performance.md)."""

import ctypes
import os
import platform

_GLIBC = {"MMAP_THRESHOLD": (-3, 2**25), "TRIM_THRESHOLD": (-1, 2**30)}  # mallopt's parameter, and bytes


def keep_freed_memory() -> None:
    """Stop glibc from returning each freed activation to the system, and faulting it in again next pass.

    It holds for the rest of the process and for its workers, so the commands call it and the API does not.
    """
    if platform.libc_ver()[0] == "glibc":
        for name, (parameter, value) in _GLIBC.items():
            ctypes.CDLL(None).mallopt(parameter, int(os.environ.setdefault(f"MALLOC_{name}_", str(value))))
