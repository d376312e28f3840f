"""Read and check a user's arrays and NumPy files."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqdiff.support.errors import UqdiffError

MAX_BYTES = 4 * 2**30
UNREADABLE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def read_arrays(path: Path, *required: str) -> dict[str, NDArray[Any]]:
    """Read the arrays of an `.npz` file. A lone array, there or in an `.npy` file, is `required[0]`."""
    if not path.is_file():
        raise UqdiffError(f"{path} is not a file.")
    problem = "is not a whole .npy or .npz file of numbers"
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            size, loaded = loaded.nbytes, {required[0]: loaded}
        else:
            size = sum(entry.file_size for entry in loaded.zip.infolist())
        if size > MAX_BYTES:
            raise UqdiffError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GiB.")
        problem = "has an array that is damaged or holds Python objects, which are never opened"
        arrays = {name: np.asarray(values) for name, values in loaded.items()}
    except PermissionError:
        raise
    except UNREADABLE:
        raise UqdiffError(f"{path} {problem}. Save plain arrays with numpy.savez.") from None
    if len(arrays) == len(required) == 1:
        return dict(zip(required, arrays.values(), strict=True))
    if missing := [name for name in required if name not in arrays]:
        raise UqdiffError(f"{path} has no `{'` and no `'.join(missing)}`. It holds: {', '.join(arrays)}.")
    return arrays


def as_array(values: Any, name: str) -> NDArray[Any]:
    """Convert a tensor on any device, a nested list or an array to a NumPy array."""
    if hasattr(values, "detach"):
        tensor = values.detach().to_dense()
        values = (tensor.double() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor).numpy(
            force=True
        )
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UqdiffError(f"{name} is not an array of numbers ({error}).") from None


def numbers(given: Any, name: str, dtype: type = np.float64, only_finite: bool = True) -> NDArray[Any]:
    """Return a copy of an array or a tensor as `dtype`, after checking that it holds finite numbers."""
    array = as_array(given, name)
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        cure = (
            "Give its real and imaginary parts along an axis." if array.dtype.kind == "c" else "Give numbers."
        )
        raise UqdiffError(f"{name} holds {array.dtype}. {cure}")
    with np.errstate(over="ignore"):
        values: NDArray[Any] = np.array(array, dtype=dtype, order="C")
    if not values.size:
        raise UqdiffError(f"{name} is empty.")
    if only_finite and len(bad := np.flatnonzero(~np.isfinite(values))):
        first = [int(index) for index in np.unravel_index(bad[0], values.shape)]
        raise UqdiffError(f"{name} holds {len(bad)} NaN or infinite values, the first at {first}.")
    return values
