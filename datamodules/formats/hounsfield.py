"""From Hounsfield units on the scanner's grid to images in [0, 1] on ours."""

import numpy as np
from numpy.typing import NDArray
from skimage.transform import resize_local_mean

from uqdiff.datamodules.scans import Array
from uqdiff.domains import CT

HU_RANGE = (-1024, 3071)  # below lies the scanner's padding, above only metal artefacts
GAP_FACTOR = 2.5  # a step this many times the usual one is a gap; one missing slice is not
MAX_STEP_MM = 15.0


def resized(hu: NDArray[np.number], size: int) -> Array:
    """Clip one slice, and average it over the area of each new pixel."""
    clipped = np.clip(hu.astype(np.float32), *HU_RANGE)
    return np.asarray(resize_local_mean(clipped, (size, size), preserve_range=True), dtype=np.float32)


def windowed(hu: Array, domain: CT) -> NDArray[np.uint16]:
    """Convert slices [S, H, W] in HU to images [S, 1, H, W] in 16 bits, which halves the cache."""
    low, high = domain.window
    return np.asarray(np.rint(65535 * np.clip((hu[:, None] - low) / (high - low), 0, 1)), dtype=np.uint16)


def size_notes(side: int, size: int) -> list[str]:
    return [f"its {side} px slices are enlarged to {size} px, which adds no detail"] if side < size else []


def resample_z(
    volume: Array, z: NDArray[np.float64], step: float
) -> tuple[Array, NDArray[np.float64], list[str]]:
    """Interpolate slices at rising `z` onto a grid of `step` mm, never across a gap.

    Returns the slices, their z, and a note for each gap.
    """
    steps = np.diff(z)
    usual = np.quantile(steps, 0.5, method="lower") if len(steps) else 0.0
    gaps = np.flatnonzero(steps > min(GAP_FACTOR * usual, MAX_STEP_MM))
    grid = np.concatenate(
        [
            run[0] + step * np.arange(int((run[-1] - run[0]) / step + 1e-3) + 1)
            for run in np.split(z, gaps + 1)
        ]
    )
    position = np.interp(grid, z, np.arange(len(z)))
    below = position.astype(int)
    above = np.minimum(below + 1, len(z) - 1)
    weight = (position - below).astype(np.float32)[:, None, None]
    notes = [f"no slices between z = {z[i]:g} and {z[i + 1]:g} mm; the gap is left empty" for i in gaps]
    return (1 - weight) * volume[below] + weight * volume[above], grid, notes
