"""Sparse-view CT with parallel beams."""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from torch import Tensor

from uqdiff.domains import Shape
from uqdiff.observation import Geometry
from uqdiff.operators.base import Operator
from uqdiff.operators.ct import ParallelBeam
from uqdiff.support.arrays import read_arrays
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import NonNegative, added, settings
from uqdiff.tasks.base import Acquisition, Slice
from uqdiff.tasks.finer import Finer, on_finer_grid
from uqdiff.tasks.recordings import as_in_file, held_out_mask, recorded_slice, stack_of
from uqdiff.tasks.sinogram_files import SCANNER_SUFFIXES, checked_angles

_ANY_BINS = " --task ct_measured takes any bins."


@settings
class SparseViewCT(Acquisition):
    """Parallel-beam CT. It also takes the arguments of `Acquisition`.

    Args:
        noise: The standard deviation of a line integral of the [0, 1] image, with lengths in pixels.
        views: The number of views, spread evenly over 180 degrees.
        finer: Scans are simulated on a grid that is this many times finer than the prior's.
    """

    noise: NonNegative
    views: Annotated[int, Field(ge=1, le=720)]
    finer: Finer = added(1)

    def finer_measurement(self, operator: Operator, source: Slice) -> Tensor | None:
        return on_finer_grid(operator, source, self.finer)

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
        if path.suffix.lower() in SCANNER_SUFFIXES:
            raise UqdiffError(f"{path} is a scanner's own file. Read it with --task ct_measured.")
        arrays = read_arrays(path, "sinogram", optional=["angles"])
        sinograms, size = stack_of(arrays["sinogram"], path, ("views", "bins")), shape[-1]
        _, views, bins = sinograms.shape
        if bins != (wanted := math.ceil(size * math.sqrt(2))):
            hint = " If it is [bins, views], transpose it." if views == wanted else _ANY_BINS
            raise UqdiffError(
                f"{path} has {bins} bins a view, and this prior's {size} px need {wanted}.{hint}"
            )
        angles = checked_angles(arrays.get("angles", 180 * np.arange(views) / views), views, path)
        held = held_out_mask(views, self.held_out)
        geometry = Geometry(sampled=~held, held_out=held, angles=angles)
        slices = [recorded_slice(path, index, y, geometry, axis=0) for index, y in enumerate(sinograms)]
        return as_in_file(path, self, views=views), slices
