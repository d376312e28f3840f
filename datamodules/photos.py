"""Photographs of any shape, and the procedural pictures that stand in for them."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage.color import rgb2gray
from skimage.transform import resize_local_mean

from uqdiff.datamodules.phantoms import SLICE_NAMES, SLICES, Phantoms
from uqdiff.datamodules.pictures import PictureDataModule
from uqdiff.datamodules.scans import Array, PreparedScan


class PhotoDataModule(PictureDataModule):
    """Pictures of any shape. Each is cropped to a central square, resized, and made grey if the prior is."""

    default_task = "inpaint"
    title = "pictures"
    largest_side = 8192

    def _checked(self, image: NDArray[Any], path: Path) -> Array:
        side = min(image.shape[:2])
        top, left = ((length - side) // 2 for length in image.shape[:2])
        return super()._checked(image[top : top + side, left : left + side], path)

    def _grey(self, values: Array, path: Path) -> Array:
        return np.asarray(rgb2gray(values, channel_axis=0)[None], np.float32)


class LeafPhantoms(Phantoms):
    """Overlapping discs of many sizes and colours, the "dead leaves" model of natural pictures."""

    default_task = "inpaint"
    takes_any_domain = True
    title = "leaf phantoms"
    kind = "leaf-phantom"

    def draw(self, number: int) -> PreparedScan:
        images = [leaves(np.random.default_rng([5, number, index]), self.size) for index in range(SLICES)]
        colours = np.stack(images)
        return PreparedScan(colours if self.shape[0] == 3 else colours.mean(1, keepdims=True), SLICE_NAMES)


def leaves(rng: np.random.Generator, size: int) -> Array:
    axis = (np.arange(2 * size, dtype=np.float32) + 0.5) / (2 * size)
    image = np.full((2 * size, 2 * size, 3), rng.uniform(0.1, 0.9, 3), np.float32)
    for radius in np.sort(0.05 / np.sqrt(rng.uniform(0.015, 1, 40)))[::-1]:
        y, x = rng.uniform(0, 1, 2)
        colour = rng.uniform(0.2, 0.8) + rng.uniform(-0.2, 0.2, 3)
        image[(axis[:, None] - y) ** 2 + (axis - x) ** 2 < radius**2] = colour
    return np.asarray(resize_local_mean(np.moveaxis(image, 2, 0), (3, size, size)), np.float32)
