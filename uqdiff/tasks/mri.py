"""Accelerated multi-coil MRI on a Cartesian grid."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from uqdiff.domains import Shape
from uqdiff.observation import Geometry
from uqdiff.operators.base import Operator
from uqdiff.operators.kspace import CALIBRATION, Complex, crop, espirit, mvue, unit_maps
from uqdiff.operators.mri import MultiCoil, column_mask
from uqdiff.support.arrays import numbers, read_arrays
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import settings
from uqdiff.tasks.base import Acquisition, Slice
from uqdiff.tasks.recordings import held_out_mask, recorded_slice, stack_of

log = logging.getLogger(__name__)

MAX_ACCELERATION = 32
_LEAST_CALIBRATION = 12


@settings
class CartesianMRI(Acquisition):
    """Multi-coil MRI from some columns of k-space. It also takes the arguments of `Acquisition`.

    Args:
        acceleration: One in this many columns is measured.
        kspace: "measured" takes them from the scan. "simulated" computes them from the truth and adds noise.
    """

    shares_operator = False  # each slice has its own coil maps

    acceleration: Annotated[float, Field(ge=1, le=MAX_ACCELERATION)]
    kspace: Literal["measured", "simulated"] = "measured"

    def make_operator(self, shape: Shape, geometry: Geometry) -> MultiCoil:
        if geometry.coil_maps is None:
            raise UqdiffError("MRI needs coil maps, and these images have none.")
        mask = column_mask(shape[-1], self.acceleration) if geometry.sampled is None else geometry.sampled
        return MultiCoil(geometry.coil_maps, mask)

    def recorded(self, operator: Operator, source: Slice) -> Tensor | None:
        assert isinstance(operator, MultiCoil)
        if self.kspace == "simulated" or source.kspace is None:
            return None
        return operator.undersample(torch.from_numpy(source.kspace)).double()

    def read(self, path: Path, shape: Shape) -> tuple[Acquisition, list[Slice]]:
        """Zeros are unsampled. The centre of k-space is kept, at the prior's size."""
        arrays, size = read_arrays(path, "kspace"), shape[-1]
        stack = stack_of(arrays["kspace"], path, ("coils", "rows", "columns"), np.complex128)
        coils, *sides = stack.shape[1:]
        if min(sides) < size or coils > min(sides):
            raise UqdiffError(
                f"{path} is {[coils, *sides]}. It must be [coils, rows, columns], {size} px or more."
            )
        if sides != [size, size]:
            log.info("Keeping the central %d x %d samples of k-space, the size of the prior.", size, size)
        stack = crop(stack, size, size)
        slices = [
            self._slice(path, index, kspace, arrays.get("coil_maps")) for index, kspace in enumerate(stack)
        ]
        return replace(self, acceleration=min(1 / float(stack[0].any(0).mean()), MAX_ACCELERATION)), slices

    def _slice(self, path: Path, index: int, kspace: Complex, given_maps: NDArray[Any] | None) -> Slice:
        """Scale k-space so that the 0.99 quantile of the image's magnitude is about 1."""
        measured = np.asarray(kspace.any(0))
        sides = range(1, min(CALIBRATION, len(measured)) + 1)
        centre = max((side for side in sides if crop(measured, side, side).all()), default=0)
        maps = _coil_maps(path, kspace, given_maps, centre)
        scale = np.quantile(np.abs(mvue(kspace, maps)), 0.99)
        if not scale > 0:
            raise UqdiffError(f"The centre of {path} holds no signal. Zero frequency must lie at the centre.")
        spare = measured.copy()  # the samples that the maps were made from are never held out
        crop(spare, centre, centre)[:] = False
        whole_columns = bool((measured == measured[0]).all())
        units = spare.all(0) if whole_columns else spare
        held = np.zeros_like(units)
        held[units] = held_out_mask(int(units.sum()), self.held_out)
        held = np.broadcast_to(held, measured.shape).copy()
        geometry = Geometry(
            measured & ~held, held, coil_maps=maps.astype(np.complex64), scale=np.array(scale)
        )
        return recorded_slice(path, index, kspace / scale, geometry, axis=1)


def _coil_maps(path: Path, kspace: Complex, given: NDArray[Any] | None, centre: int) -> Complex:
    """Return the file's maps, or estimate them from the fully sampled square of side `centre`."""
    if given is not None:
        if given.shape != kspace.shape:
            raise UqdiffError(f"`coil_maps` in {path} must be {list(kspace.shape)}, not {list(given.shape)}.")
        return unit_maps(numbers(given, f"`coil_maps` in {path}", np.complex128))
    if centre < _LEAST_CALIBRATION:
        raise UqdiffError(
            f"The fully sampled centre of {path} is {centre} samples wide, and coil maps need "
            f"{_LEAST_CALIBRATION}. Save it as .npz, with `kspace` and your own `coil_maps`."
        )
    return espirit(kspace, centre)
