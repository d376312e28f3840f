"""Read and check a user's NumPy files."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqdiff.errors import UqdiffError

MAX_BYTES = 4 * 2**30
UNREADABLE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def read_arrays(path: Path, *required: str) -> dict[str, NDArray[Any]]:
    """The arrays of an `.npz` file. A lone array, there or in an `.npy` file, is the first of `required`."""
    if not path.is_file():
        raise UqdiffError(f"{path} is not a file.")
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            size, loaded = loaded.nbytes, {required[0]: loaded}
        else:
            size = sum(entry.file_size for entry in loaded.zip.infolist())
        if size > MAX_BYTES:
            raise UqdiffError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GiB.")
        arrays = {name: np.asarray(values) for name, values in loaded.items()}
    except UNREADABLE as error:
        reason = "it holds Python objects, which are not opened" if "pickle" in str(error) else error
        raise UqdiffError(f"{path} is not a whole .npy or .npz file of numbers ({reason}).") from None
    if len(arrays) == len(required) == 1:
        return dict(zip(required, arrays.values(), strict=True))
    if missing := [name for name in required if name not in arrays]:
        raise UqdiffError(f"{path} has no `{'` and no `'.join(missing)}`. It holds: {', '.join(arrays)}.")
    return arrays


def numbers(array: NDArray[Any], name: str, dtype: type = np.float64) -> NDArray[Any]:
    """`array` as `dtype`, which must be able to hold it, with every value finite."""
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        cure = (
            "Give its real and imaginary parts along an axis." if array.dtype.kind == "c" else "Give numbers."
        )
        raise UqdiffError(f"{name} holds {array.dtype}. {cure}")
    with np.errstate(over="ignore"):
        values: NDArray[Any] = np.array(array, dtype=dtype, order="C")
    if not values.size:
        raise UqdiffError(f"{name} is empty.")
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        first = [int(index) for index in np.unravel_index(bad[0], values.shape)]
        raise UqdiffError(f"{name} holds {len(bad)} NaN or infinite values, the first at {first}.")
    return values
