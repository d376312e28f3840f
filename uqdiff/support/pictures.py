"""Read picture files and `.npy` arrays as stacks of images."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION
from skimage.util import img_as_float32

from uqdiff.support.errors import UqdiffError

SUFFIXES = (".npy", ".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp")
_WHITE_IS_ZERO = 0


def read_stack(path: Path, channels: int) -> NDArray[Any]:
    """Read a file's images as [N, H, W, C]. For a prior of 3 `channels`, an array [3, H, W] is one image."""
    try:
        values = (
            np.load(path, mmap_mode="r", allow_pickle=False)
            if path.suffix.lower() == ".npy"
            else _pages(path)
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
        if path.suffix.lower() not in (".tif", ".tiff"):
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


def as_floats(image: NDArray[Any], path: Path) -> NDArray[np.float32]:
    """Convert an image [H, W, C] to [C, H, W]. Whole numbers are divided by their type's largest."""
    if image.dtype.kind != "f" and image.dtype.name not in ("bool", "uint8", "uint16"):
        raise UqdiffError(f"{path} holds {image.dtype}. Save it as floats in [0, 1], uint8 or uint16.")
    return np.asarray(np.moveaxis(img_as_float32(image.astype(image.dtype.name)), 2, 0))
