"""Estimate coil maps, and check that they cover the object. Where they are 0, nothing counts as measured."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import affine_transform

from uqdiff.operators.kspace import CALIBRATION, Complex, crop, low_resolution, unit_maps
from uqdiff.support.errors import imported

_EIGENVALUE = 0.95  # sigpy's threshold for the object
_OBJECT = 0.35  # of the bright parts' magnitude, which the blur of a low resolution does not carry far
_MOST_HOLES = 0.02  # of the object
_COARSE = 64  # columns


def espirit(kspace: Complex, calibration: int = CALIBRATION) -> tuple[Complex, list[str]]:
    """Estimate coil maps from k-space [coils, H, W]. Their squares sum to 1 in the object, and 0 outside.

    Also returns what the user should know about them.
    """
    sigpy = imported("sigpy.mri.app", "Estimating coil maps", "mri")  # seconds to import
    side = min(calibration, *kspace.shape[1:])
    scaled = (kspace / np.abs(kspace).max()).astype(np.complex64)
    kernel = 6 if side >= 18 else 4  # a small centre holds too few of sigpy's usual 6 x 6 patches
    estimate = sigpy.EspiritCalib(
        scaled, side, kernel_width=kernel, crop=0, output_eigenvalue=True, show_pbar=False
    )
    maps, eigenvalues = map(np.nan_to_num, estimate.run())
    trusted, inside = eigenvalues.reshape(kspace.shape[1:]) > _EIGENVALUE, _object(kspace, side)
    notes = []
    if (share := 1 - trusted[inside].mean()) > _MOST_HOLES:
        notes.append(
            f"the coil maps are uncertain over {share:.0%} of the object; a wider fully sampled centre, or "
            "your own coil maps, would help"
        )
    return np.asarray(maps * (trusted | inside)), notes


def coarse_espirit(kspace: Complex) -> tuple[Complex, list[str]]:
    """Do as `espirit`, but on a coarse grid, and interpolate. The maps are smooth, so they change little."""
    sides = np.array(kspace.shape[1:])
    if (zoom := _COARSE / sides.min()) >= 1:
        return espirit(kspace)
    coarse = np.rint(zoom * sides).astype(int)
    maps, notes = espirit(crop(kspace, *coarse))
    steps, offset = coarse / sides, coarse // 2 - coarse / sides * (sides // 2)
    finer = [affine_transform(one, steps, offset, tuple(sides), order=1, mode="grid-wrap") for one in maps]
    return unit_maps(np.stack(finer)), notes


def hole_notes(kspace: Complex, maps: Complex, calibration: int = CALIBRATION) -> list[str]:
    """Notice given maps that are 0 where the centre of k-space shows signal."""
    inside = _object(kspace, min(calibration, *kspace.shape[1:]))
    if (share := 1 - maps[:, inside].any(0).mean()) <= _MOST_HOLES:
        return []
    return [f"the coil maps are 0 over {share:.0%} of the object, so the result there is the prior's alone"]


def resampled_maps(maps: Complex, rows: int, columns: int) -> Complex:
    """Put maps on a coarser grid with the same field of view. They are smooth, so the nearest value does."""
    for axis, new in ((-2, rows), (-1, columns)):
        old = maps.shape[axis]
        nearest = np.rint((np.arange(new) - new // 2) * old / new).astype(int) + old // 2
        maps = maps.take(nearest, axis, mode="clip")
    return maps


def _object(kspace: Complex, side: int) -> NDArray[Any]:
    image = low_resolution(kspace, side)
    return np.asarray(image >= _OBJECT * np.quantile(image, 0.99))
