"""Procedural discs with holes, like the objects of the Helsinki Tomography Challenge 2022."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation, gaussian_filter
from skimage.transform import resize_local_mean

from uqdiff.datamodules.phantoms import SLICE_NAMES, SLICES, Phantoms, texture
from uqdiff.datamodules.scans import Array, PreparedScan

SIDE_MM, RADIUS_MM, NOISE = 75.94, 34.9, 0.005
_FINE = 256
Plane = NDArray[np.complex64]  # positions in mm, from the disc's centre
Mask = NDArray[np.bool_]


class DiscPhantoms(Phantoms):
    """Procedural discs of 70 mm, with round, angular, branched or cell-like holes."""

    default_task = "ct_discs"
    title = "disc phantoms"
    kind = "disc-phantom"

    def draw(self, number: int) -> PreparedScan:
        images = [disc(np.random.default_rng([4, number, index]), self.size) for index in range(SLICES)]
        return PreparedScan(np.stack(images)[:, None], SLICE_NAMES, noise=np.full(SLICES, NOISE))


def disc(rng: np.random.Generator, size: int) -> Array:
    axis = ((np.arange(_FINE) + 0.5) / _FINE - 0.5) * SIDE_MM
    plane = (axis + 1j * axis[:, None] - complex(*rng.normal(0, 1, 2))).astype(np.complex64)
    make: Callable[[np.random.Generator, Plane], Mask] = _cells if rng.uniform() < 0.2 else _scattered
    holes, inside = make(rng, plane), abs(plane) < rng.normal(RADIUS_MM, 0.15)
    # What is left of the beam's hardening brightens the rim and the holes a little.
    density = rng.normal(1, 0.035) + rng.normal(0.03, 0.02) * (abs(plane / RADIUS_MM) ** 4 - 1 / 3)
    image = inside * (np.where(holes, rng.uniform(0, 0.06), density) + 0.008 * texture(rng, _FINE, 0.008))
    blurred = gaussian_filter(image, 0.7)  # by about 0.2 mm, as the scanner does
    return np.asarray(resize_local_mean(blurred, (size, size)), dtype=np.float32)


def _scattered(rng: np.random.Generator, plane: Plane) -> Mask:
    """Place holes of one style, such that they touch neither each other nor the rim."""
    holes, taken = np.zeros(plane.shape, bool), abs(plane) > RADIUS_MM - 2.5
    radius, stretch, tilt = rng.uniform(1.5, 6), rng.choice([1, rng.uniform(1, 3)]), rng.uniform(0, np.pi)
    lobes, depth, wanted = rng.choice([3, 4, 4, 5]), rng.choice([0, 0.1, 0.1, 0.35]), rng.integers(1, 18)
    reach = min(round(1.7 * radius * stretch * _FINE / SIDE_MM) + 6, 64)  # in pixels, with a hole's gap
    for _ in range(12 * wanted):
        row, column = rng.integers(20, _FINE - 20, 2)
        near = np.s_[max(row - reach, 0) : row + reach, max(column - reach, 0) : column + reach]
        if taken[row, column] or wanted == 0:
            continue
        offset = (plane[near] - plane[row, column]) * np.exp(1j * rng.normal(tilt, 0.3))
        offset = offset.real / stretch + 1j * offset.imag
        outline = 1 - depth * np.cos(lobes * np.angle(offset) + rng.normal(0, 0.5))
        hole = abs(offset) < radius * rng.uniform(0.7, 1.2) * outline
        if not (hole & taken[near]).any():
            holes[near] |= hole
            taken[near] |= binary_dilation(hole, iterations=5)
            wanted -= 1
    return holes


def _cells(rng: np.random.Generator, plane: Plane) -> Mask:
    """Divide the inside into cells round random seeds, and leave walls between them."""
    count = rng.integers(5, 15)
    radii, turns = 26 * np.sqrt((np.arange(count) + 0.5) / count), 2.4 * np.arange(count) + rng.uniform(0, 7)
    seeds = radii * np.exp(1j * turns) + rng.normal(0, 2.5, (count, 2)) @ np.array([1, 1j])
    nearest, second = np.sort(abs(plane - seeds.astype(np.complex64)[:, None, None]), axis=0)[:2]
    cells = (second - nearest > rng.uniform(1.5, 6)) & (abs(plane) < RADIUS_MM - rng.uniform(3, 7))
    return np.asarray(gaussian_filter(cells.astype(np.float32), 3) > 0.55)
