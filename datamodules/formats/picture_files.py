"""Stacks of images: picture files, `.npy` arrays, and InverseBench's LMDB folders of raw arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION

from uqdiff.datamodules.scans import has_suffix
from uqdiff.support.errors import UqdiffError
from uqdiff.support.progress import progress

SUFFIXES = (".npy", ".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp")
_WHITE_IS_ZERO = 0
LMDB_FILE = "data.mdb"


def read_stack(path: Path, channels: int) -> NDArray[Any]:
    """Read a file's images as [N, H, W, C]. For a prior of 3 `channels`, an array [3, H, W] is one image."""
    try:
        values = (
            np.load(path, mmap_mode="r", allow_pickle=False) if has_suffix(path, ".npy") else _pages(path)
        )
    except Exception as error:  # the decoders share no exception type
        reason = (str(error) or repr(error)).splitlines()[0].rstrip(".")
        raise UqdiffError(f"Cannot read {path}: {reason}. Repair or remove it.") from None
    if values.ndim == 3 and channels == 3 and len(values) in (3, 4) and values.shape[-1] > 4:
        values = values[None]
    if values.ndim == 4 and values.shape[1] <= 4 < values.shape[3]:
        values = np.moveaxis(values, 1, 3)
    elif values.ndim in (2, 3) and values.shape[-1] > 4:
        values = values[..., None]
    if values.ndim not in (3, 4) or values.shape[-1] > 4 or not values.size:
        raise UqdiffError(f"{path} has shape {list(values.shape)}, which is not an image or a stack of them.")
    return np.reshape(values, (-1, *values.shape[-3:]))


def _pages(path: Path) -> NDArray[Any]:
    try:
        with Image.open(path) as file:
            pages = [file] if file.format == "MPO" else ImageSequence.Iterator(file)  # the rest are previews
            return np.stack([_as_shown(page) for page in pages])
    except UnidentifiedImageError:
        if not has_suffix(path, ".tif", ".tiff"):
            raise
        return tifffile.imread(path)  # Pillow has no 64-bit and no coloured floats


def _as_shown(page: Image.Image) -> NDArray[Any]:
    """Return a page [H, W, C] as a viewer shows it. Grey values of over 8 bits keep their precision."""
    is_inverted = getattr(page, "tag_v2", {}).get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
    upright = ImageOps.exif_transpose(page)
    if not upright.mode.startswith(("I", "F")):
        return np.asarray(upright.convert("RGBA"))
    values = np.asarray(upright)[..., None]
    white = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1
    return np.asarray(white - values) if is_inverted else values  # Pillow inverts only up to 8 bits


def each_lmdb_item(path: Path, dtype: str) -> Iterator[NDArray[Any]]:
    """Read the items of the file `data.mdb` as flat arrays, in key order."""
    with _transaction(path) as items:
        for number in progress(range(items.stat()["entries"]), "Reading items", unit="item"):
            yield _get(items, path, number, dtype)


def read_lmdb_item(path: Path, number: int, dtype: str) -> NDArray[Any]:
    """Read one item as a flat array."""
    with _transaction(path) as items:
        return _get(items, path, number, dtype)


def square_side(values: NDArray[Any], path: Path) -> int:
    side = round(len(values) ** 0.5)
    if side**2 != len(values):
        raise UqdiffError(f"An item of {path} has {len(values)} {values.dtype} values: not a square image.")
    return int(side)


def _get(items: Any, path: Path, number: int, dtype: str) -> NDArray[Any]:
    raw: bytes | None = items.get(str(number).encode())
    if raw is None:
        raise UqdiffError(f'{path} has no item "{number}". Its keys must be "0", "1", ... without a gap.')
    if not raw or len(raw) % np.dtype(dtype).itemsize:
        raise UqdiffError(
            f"Item {number} of {path} has {len(raw)} bytes, so it is not raw {np.dtype(dtype)}."
        )
    return np.frombuffer(raw, dtype).copy()


@contextmanager
def _transaction(path: Path) -> Iterator[Any]:
    try:
        with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as environment:
            # The file is mapped into memory, so reading past its end would kill the process.
            if path.stat().st_size < (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]:
                raise lmdb.Error("it ends early")
            with environment.begin() as items:
                yield items
    except lmdb.Error as error:
        raise UqdiffError(f"{path} is truncated or not an LMDB file ({error}). Download it again.") from None
