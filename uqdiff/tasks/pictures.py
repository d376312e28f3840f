"""The usual tests on photographs: inpainting, deblurring and super-resolution."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydantic import Field

from uqdiff.domains import Domain, Shape
from uqdiff.observation import Geometry
from uqdiff.operators.pictures import Blur, Downsample, Mask
from uqdiff.rng import Purpose, stream
from uqdiff.support.arrays import numbers, read_arrays
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest
from uqdiff.support.settings import Positive, settings
from uqdiff.tasks.base import Acquisition


@settings
class Inpainting(Acquisition):
    """Some pixels are missing. It also takes the arguments of `Acquisition`.

    Args:
        mask: "box" hides a square in the middle, and "random" single pixels. Anything else names a picture or
            an `.npy` file of the prior's size, which is white or 1 where pixels are measured, and else 0.
        missing: The share that is hidden. By default it is 0.25 for the box, and 0.7 for random pixels.
        file_hash: Leave it out. By this a run notices that the file has changed.
    """

    mask: str = "box"
    missing: Annotated[float, Field(gt=0, lt=1)] | None = None
    file_hash: str | None = None

    def for_domain(self, domain: Domain) -> Acquisition:
        if self.mask in ("box", "random"):
            return self
        return replace(self, mask=str(_located(self.mask)), file_hash=digest(_read(self.mask).tobytes()))

    def make_operator(self, shape: Shape, geometry: Geometry) -> Mask:
        if self.mask == "random":
            places = stream(0, Purpose.MASK).permutation(math.prod(shape[1:])).reshape(shape[1:])
            return Mask(places >= (self.missing or 0.7) * places.size, shape)
        if self.mask == "box":
            hidden = [round(side * math.sqrt(self.missing or 0.25)) for side in shape[1:]]
            margins = [
                ((side - own) // 2, (side - own + 1) // 2)
                for side, own in zip(shape[1:], hidden, strict=True)
            ]
            return Mask(np.pad(np.zeros(hidden), margins, constant_values=1), shape)
        values = _read(self.mask, self.file_hash)
        if not np.isin(values, (0, values.max())).all():
            raise UqdiffError(
                f"{self.mask} has shades of grey. A mask is white where measured, and else black."
            )
        return Mask(values, shape)


@settings
class Deblurring(Acquisition):
    """The image is blurred, as if it wrapped round its edges. It also takes the arguments of `Acquisition`.

    Args:
        kernel: "gaussian", or the name of a picture or an `.npy` file, which is scaled to a sum of 1.
        width: The Gaussian's standard deviation, in pixels.
        file_hash: Leave it out. By this a run notices that the file has changed.
    """

    kernel: str = "gaussian"
    width: Positive = 3.0
    file_hash: str | None = None

    def for_domain(self, domain: Domain) -> Acquisition:
        if self.kernel == "gaussian":
            return self
        return replace(
            self, kernel=str(_located(self.kernel)), file_hash=digest(_read(self.kernel).tobytes())
        )

    def make_operator(self, shape: Shape, geometry: Geometry) -> Blur:
        if self.kernel == "gaussian":
            down, across = (np.exp(-(((np.arange(n) - n // 2) / self.width) ** 2) / 2) for n in shape[1:])
            kernel = np.outer(down, across)
        elif not (kernel := _read(self.kernel, self.file_hash)).sum() > 0:
            raise UqdiffError(f"The kernel in {self.kernel} must have a positive sum.")
        return Blur(kernel / kernel.sum(), shape)


@settings
class SuperResolution(Acquisition):
    """The image is shrunk. It also takes the arguments of `Acquisition`.

    Args:
        factor: How many pixels a side become one.
        average: Whether that is their mean, and not a bicubic filter.
    """

    factor: Annotated[int, Field(ge=1, le=64)] = 4
    average: bool = False

    def make_operator(self, shape: Shape, geometry: Geometry) -> Downsample:
        return Downsample(self.factor, shape, self.average)


def _located(name: str) -> Path:
    if not (path := Path(name).expanduser().absolute()).is_file():
        raise UqdiffError(f"{name} is neither a file nor one of the choices in docs/tasks.md.")
    return path


def _read(name: str, file_hash: str | None = None) -> NDArray[Any]:
    if (path := _located(name)).suffix.lower() in (".npy", ".npz"):
        values = numbers(read_arrays(path, "values")["values"], name)
    else:
        try:
            with Image.open(path) as picture:
                values = np.asarray(ImageOps.exif_transpose(picture).convert("F"), float)
        except (OSError, Image.DecompressionBombError) as error:
            raise UqdiffError(f"Cannot read {name} as a picture: {error}.") from None
    if file_hash not in (None, digest(values.tobytes())):
        raise UqdiffError(f"{name} has changed since this run was made.")
    return values
