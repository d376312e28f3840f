"""A user's own measurements, which have no truth. A share of each is kept from the solvers as a check."""

import logging
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uqdiff.arrays import numbers, read_arrays
from uqdiff.datamodules.base import LazyCase
from uqdiff.datamodules.kspace import CALIBRATION, crop, espirit, mvue, unit_maps
from uqdiff.datamodules.scans import Case
from uqdiff.errors import UqdiffError
from uqdiff.operators.base import Operator
from uqdiff.operators.scatter import sensor_angles
from uqdiff.priors.base import Shape
from uqdiff.rng import Purpose, stream

log = logging.getLogger(__name__)

Arrays = dict[str, NDArray[Any]]
Mask = NDArray[np.bool_]
_LEAST_CALIBRATION = 12
_LAYOUTS = {  # the array's name in an .npz file, and its axes
    "ct": ("sinogram", ("views", "bins")),
    "mri": ("kspace", ("coils", "rows", "columns")),
    "scatter": ("field", ("transmitters", "receivers")),
    "custom": ("measurement", ("values",)),
}


def read_recordings(
    path: Path, kind: str, settings: Any, shape: Shape, operator: Operator | None
) -> tuple[list[LazyCase], Any]:
    """One case per measurement in the file, and the task's settings as the file has them."""
    if kind not in _LAYOUTS:
        raise UqdiffError("--measurement needs an imaging task or --operator.")
    (key, axes), arrays = _LAYOUTS[kind], read_arrays(path, _LAYOUTS[kind][0])
    raw = arrays[key]
    if kind in ("mri", "scatter") and raw.dtype.kind != "c":
        raise UqdiffError(f"{path} holds {raw.dtype}, but `{key}` must be complex.")
    if raw.ndim not in (len(axes), len(axes) + 1):
        raise UqdiffError(
            f"{path} has shape {list(raw.shape)}. It must be [{', '.join(axes)}], or a stack of them."
        )
    values = numbers(raw, str(path), np.complex128 if kind in ("mri", "scatter") else np.float64)
    values = values.reshape(-1, *values.shape[-len(axes) :])
    if kind == "mri":
        parts = [_kspace(path, k, arrays.get("coil_maps"), shape[-1], settings.held_out) for k in values]
        measured = parts[0]["sampled"] | parts[0].get("held_out", False)
        settings = replace(settings, acceleration=min(1 / float(measured.mean()), 32))
    elif kind == "ct":
        settings, parts = _sinograms(path, values, arrays.get("angles"), shape[-1], settings)
    elif kind == "scatter":
        settings = _as_in_file(path, settings, transmitters=values.shape[1], receivers=values.shape[2])
        angles = np.array(sensor_angles(values.shape[2]))
        parts = [_divided(y, _held_out(len(angles), settings.held_out)) | {"angles": angles} for y in values]
    else:
        assert operator is not None
        if (wanted := operator.forward(torch.zeros(1, *shape)).shape[1]) != values.shape[1]:
            raise UqdiffError(
                f"{path} has {values.shape[1]} values a measurement, and the operator gives {wanted}."
            )
        parts = [_divided(y, _held_out(wanted, settings.held_out)) for y in values]
    noise = "estimated from it" if settings.noise is None else f"{settings.noise:g} (task.noise)"
    log.info("Measurement: %s, with noise %s", path, noise)
    return [
        partial(Case, path.name, f"measurement {i}", None, [], part) for i, part in enumerate(parts)
    ], settings


def _sinograms(
    path: Path, values: NDArray[Any], angles: NDArray[Any] | None, size: int, settings: Any
) -> tuple[Any, list[Arrays]]:
    _, views, bins = values.shape
    if bins != (wanted := math.ceil(size * math.sqrt(2))):
        hint = " If it is [bins, views], transpose it." if views == wanted else ""
        raise UqdiffError(f"{path} has {bins} bins a view, and this prior's {size} px need {wanted}.{hint}")
    angles = 180 * np.arange(views) / views if angles is None else numbers(angles, f"`angles` in {path}")
    if angles.shape != (views,) or (views > 2 and np.ptp(angles) < 2 * math.pi + 0.01):
        raise UqdiffError(f"`angles` in {path} must give each of the {views} views in degrees, not radians.")
    held = np.broadcast_to(_held_out(views, settings.held_out)[:, None], (views, bins))
    masks = {"sampled": ~held[:, 0], "angles": angles} | (
        {"held_out": held[:, 0].copy()} if held.any() else {}
    )
    return _as_in_file(path, settings, views=views), [_divided(y, held) | masks for y in values]


def _kspace(path: Path, kspace: NDArray[Any], maps: NDArray[Any] | None, size: int, share: float) -> Arrays:
    """Zeros are unsampled. The centre is kept, and scaled so that the image's 0.99 quantile is about 1."""
    if min(kspace.shape[1:]) < size or len(kspace) > min(kspace.shape[1:]):
        raise UqdiffError(
            f"{path} is {list(kspace.shape)}. It must be [coils, rows, columns], {size} px or more."
        )
    if kspace.shape[1:] != (size, size):
        log.info("Keeping the central %d x %d samples of k-space, the size of the prior.", size, size)
    kspace = crop(kspace, size, size)
    measured = np.asarray(kspace.any(0))
    side = max((s for s in range(1, min(CALIBRATION, size) + 1) if crop(measured, s, s).all()), default=0)
    if maps is not None:
        if maps.shape != kspace.shape:
            raise UqdiffError(f"`coil_maps` in {path} must be {list(kspace.shape)}, not {list(maps.shape)}.")
        unit = unit_maps(numbers(maps, f"`coil_maps` in {path}", np.complex128))
    elif side < _LEAST_CALIBRATION:
        raise UqdiffError(
            f"The fully sampled centre of {path} is {side} samples wide, and coil maps need "
            f"{_LEAST_CALIBRATION}. Save it as .npz, with `kspace` and your own `coil_maps`."
        )
    else:
        unit = espirit(kspace, side)
    scale = np.quantile(np.abs(mvue(kspace, unit)), 0.99)
    if not scale > 0:
        raise UqdiffError(f"The centre of {path} holds no signal. Zero frequency must lie at the centre.")
    spare = measured.copy()  # not what the maps were made from
    crop(spare, side, side)[:] = False
    by_column = bool((measured == measured[0]).all())
    units = spare.all(0) if by_column else spare
    held = np.zeros_like(units)
    held[units] = _held_out(int(units.sum()), share)
    parts = _divided(kspace / scale, np.broadcast_to(held, measured.shape), measured)
    return parts | {"coil_maps": unit.astype(np.complex64), "scale": np.array(scale)}


def _held_out(count: int, share: float) -> Mask:
    """The same for every seed and case, so that the cases share an operator."""
    held = min(math.ceil(share * count), max(count - 1, 0))
    return np.asarray(stream(0, Purpose.HELD_OUT).permutation(count) < held)


def _divided(values: NDArray[Any], held: Mask, measured: Mask | bool = True) -> Arrays:
    """Split `values` by a mask on their last axes into flat real measurements."""

    def flat(mask: Mask) -> NDArray[np.float64]:
        return np.ascontiguousarray(values[..., mask]).ravel().view(np.float64)

    parts = {"sampled": ~held & measured, "measurement": flat(~held & measured)}
    return parts | ({"held_out": held.copy(), "held_out_measurement": flat(held)} if held.any() else {})


def _as_in_file(path: Path, settings: Any, **counts: int) -> Any:
    try:
        return replace(settings, **counts)
    except ValueError:
        found = " and ".join(f"{count} {name}" for name, count in counts.items())
        raise UqdiffError(f"{path} has {found}, which is past the limits in docs/tasks.md.") from None
