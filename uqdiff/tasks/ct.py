"""Sparse-view CT with parallel beams."""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from uqdiff.domains import Shape
from uqdiff.observation import Geometry
from uqdiff.operators.ct import ParallelBeam
from uqdiff.support.arrays import numbers, read_arrays
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import NonNegative, settings
from uqdiff.tasks.base import Acquisition, Slice
from uqdiff.tasks.recordings import as_in_file, held_out_mask, recorded_slice, stack_of


@settings
class SparseViewCT(Acquisition):
    """Parallel-beam CT. It also takes the arguments of `Acquisition`.

    Args:
        noise: The standard deviation of a line integral of the [0, 1] image, with lengths in pixels.
        views: The number of views, spread evenly over 180 degrees.
    """

    noise: NonNegative
    views: Annotated[int, Field(ge=1, le=720)]

    def make_operator(self, shape: Shape, geometry: Geometry) -> ParallelBeam:
        if geometry.angles is None:
            return ParallelBeam(shape[-1], self.views)
        return ParallelBeam(shape[-1], geometry.angles[geometry.sampled].tolist())

    def measuring(self, shape: Shape, geometry: Geometry) -> dict[str, Any]:
        even = 180 * np.arange(self.views) / self.views
        angles = even if geometry.angles is None else np.sort(geometry.angles % 180)
        is_even = np.allclose(angles, even, rtol=0, atol=0.05)
        return super().measuring(shape, geometry) | {
            "angles": "even" if is_even else angles.round(1).tolist()
        }

    def read(self, path: Path, shape: Shape) -> tuple[Acquisition, list[Slice]]:
        arrays = read_arrays(path, "sinogram", optional=["angles"])
        sinograms, size = stack_of(arrays["sinogram"], path, ("views", "bins")), shape[-1]
        _, views, bins = sinograms.shape
        if bins != (wanted := math.ceil(size * math.sqrt(2))):
            hint = " If it is [bins, views], transpose it." if views == wanted else ""
            raise UqdiffError(
                f"{path} has {bins} bins a view, and this prior's {size} px need {wanted}.{hint}"
            )
        angles = numbers(arrays.get("angles", 180 * np.arange(views) / views), f"`angles` in {path}")
        if angles.size != views or angles.squeeze().ndim > 1:
            raise UqdiffError(
                f"`angles` in {path} has shape {list(angles.shape)}. Give one for each of the {views} views."
            )
        if views > 2 and np.ptp(angles) < 2 * math.pi + 0.01:
            raise UqdiffError(
                f"`angles` in {path} span only {np.ptp(angles):.3g}. Give degrees, not radians."
            )
        held = held_out_mask(views, self.held_out)
        geometry = Geometry(sampled=~held, held_out=held, angles=angles.ravel())
        slices = [recorded_slice(path, index, y, geometry, axis=0) for index, y in enumerate(sinograms)]
        return as_in_file(path, self, views=views), slices
