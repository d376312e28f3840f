"""Images with values in [0, 1]: InverseBench's LMDB folders, picture files and `.npy` arrays."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import skimage.io
from numpy.typing import NDArray
from skimage.transform import resize_local_mean
from skimage.util import img_as_float32

from uqdiff.datamodules.formats import lmdb_files
from uqdiff.datamodules.formats.hounsfield import size_notes
from uqdiff.datamodules.patients import PatientDataModule
from uqdiff.datamodules.scans import Array, PreparedScan, Scan, has_suffix, walk
from uqdiff.datamodules.splits import official_part
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest
from uqdiff.support.progress import progress

MAX_SIDE = 4096
_ROUNDING = 1e-5
Reader = Callable[[], Array]  # gives [C, H, W]


class PictureDataModule(PatientDataModule):
    """Square pictures in [0, 1]. Each counts as a patient, and is known by a hash of its values."""

    default_task = "scatter_180"
    takes_any_domain = True
    title = "LMDB folders, pictures or .npy arrays"

    @property
    def channels(self) -> int:
        if self.shape not in ((1, self.size, self.size), (3, self.size, self.size)):
            raise UqdiffError(
                f"--data gives square grey or RGB pictures, and the prior's shape is {list(self.shape)}."
            )
        return self.shape[0]

    def find_scans(self) -> list[Scan]:
        scans = []
        for path in progress(list(walk(self.root)), "Reading files", unit="file"):
            part = official_part(path, self.root)
            for identity, name, read in self._items(path):
                source = (identity, name, self.channels)
                scans.append(Scan(identity, "", source, partial(self._slices, read, name), part))
        return scans

    def _items(self, path: Path) -> Iterator[tuple[str, str, Reader]]:
        if path.name == lmdb_files.DATA:
            for number, identity in enumerate(lmdb_files.item_ids(path)):
                yield identity, f"item {number}", partial(self._read_lmdb, path, number)
        elif has_suffix(path, ".npy", ".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp"):
            stack = self._stack(path)
            for number, image in enumerate(stack):
                name = path.name if len(stack) == 1 else f"{path.name} [{number}]"
                yield (
                    digest(self._checked(image, path).tobytes()),
                    name,
                    partial(self._read_file, path, number),
                )
        elif path.name != "lock.mdb":
            self.skipped.add("other files", example=path)

    def _read_lmdb(self, path: Path, number: int) -> Array:
        values = lmdb_files.read_item(path, number, "<f4")
        return self._checked(values.reshape(-1, lmdb_files.square_side(values, path), 1), path)

    def _read_file(self, path: Path, number: int) -> Array:
        return self._checked(self._stack(path)[number], path)

    def _stack(self, path: Path) -> NDArray[Any]:
        """Read the file's images as [N, H, W, C]."""
        try:
            is_array = has_suffix(path, ".npy")
            values = np.load(path, mmap_mode="r", allow_pickle=False) if is_array else skimage.io.imread(path)
        except Exception as error:  # the decoders share no exception type
            raise UqdiffError(
                f"Cannot read {path}: {str(error).splitlines()[0]}. Repair or remove it."
            ) from None
        if values.ndim == 4 and values.shape[1] <= 4 < values.shape[3]:
            values = np.moveaxis(values, 1, 3)
        elif values.ndim in (2, 3) and values.shape[-1] > 4:
            values = values[..., None]
        if values.ndim not in (3, 4) or values.shape[-1] > 4 or not values.size:
            raise UqdiffError(
                f"{path} has shape {list(values.shape)}, which is not an image or a stack of them."
            )
        return np.reshape(values, (-1, *values.shape[-3:]))

    def _checked(self, image: NDArray[Any], path: Path) -> Array:
        """Check an image [H, W, C], and convert it to [channels, H, W] in [0, 1]."""
        height, width, depth = image.shape
        if height != width or height > MAX_SIDE:
            raise UqdiffError(
                f"{path} is {width} x {height} px. Images must be square, at most {MAX_SIDE} px."
            )
        if image.dtype.kind != "f" and image.dtype.name not in ("bool", "uint8", "uint16"):
            raise UqdiffError(f"{path} holds {image.dtype}. Save it as floats in [0, 1], uint8 or uint16.")
        values = np.moveaxis(img_as_float32(image), 2, 0)
        if not (values.min() >= -_ROUNDING and values.max() <= 1 + _ROUNDING):
            raise UqdiffError(
                f"{path} has values from {values.min():g} to {values.max():g}. Scale them to [0, 1]."
            )
        if depth in (2, 4):
            if (values[-1] < 1).any():
                raise UqdiffError(
                    f"{path} has transparent pixels, which have no value. Save it without them."
                )
            values = values[:-1]
        if self.channels == 1 and (values != values[0]).any():
            raise UqdiffError(f"{path} is in colour, and this prior takes grey images. Convert it.")
        return np.array(np.broadcast_to(values[: self.channels], (self.channels, height, width)).clip(0, 1))

    def _slices(self, read: Reader, name: str) -> PreparedScan:
        image = read()
        resized = resize_local_mean(image, (len(image), self.size, self.size), preserve_range=True)
        return PreparedScan(
            resized[None].astype(np.float32), [name], notes=size_notes(image.shape[-1], self.size)
        )
