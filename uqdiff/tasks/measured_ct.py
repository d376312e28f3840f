"""Turn a measured scan into a case: complete its geometry, choose its views, and estimate its noise."""

import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from uqdiff.observation import Geometry
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import MAX_SIZE
from uqdiff.tasks.base import Slice
from uqdiff.tasks.recordings import Mask, as_in_file, held_out_mask
from uqdiff.tasks.sinogram_files import Sinograms, read_sinograms
from uqdiff.tasks.sinograms import Array, evenly, find_offset, linearised, rebinned, unexplained_noise
from uqdiff.tasks.whole_scans import FINER, errors_from_detail, reconstructed, seen_radius

if TYPE_CHECKING:
    from uqdiff.tasks.physical_ct import PhysicalCT

log = logging.getLogger(__name__)

_MOST_HELD_OUT, _NOISE_VIEWS = 60, 180
_BRIGHTEST = 0.8  # the image value of the brightest parts of a scan of unknown size


def read_scan(task: "PhysicalCT", path: Path, size: int) -> "tuple[PhysicalCT, list[Slice]]":
    """Return the settings as the file has them, and its slices. Reading with those gives the same."""
    scan = read_sinograms(path, task.rows)
    _, views, bins = scan.values.shape
    if task.bins not in (None, bins) and not scan.geometry:
        raise UqdiffError(f"{path} has {bins} bins in each of {views} views, and task.bins is {task.bins}.")
    if scan.weights is not None and task.photons:
        raise UqdiffError(f"{path} has weights of its own. Set task.photons=null.")
    task = as_in_file(path, replace(task, **scan.geometry), bins=bins)
    angles = scan.angles
    if angles is None:
        arc = task.arc if isinstance(task.arc, float) else task.turn
        angles = arc * np.arange(views) / views
        log.info(
            "%s states no angles, so its %d views are spread over %g degrees (task.arc).", path, views, arc
        )
    scan = replace(scan, values=linearised(scan.values, task.air, task.hardening), angles=angles)
    if task.offset == "find":
        task = replace(task, offset=(offset := find_offset(scan.values, angles, 0.85 * task.turn)))
        log.info("The axis lies at bin %.2f, which is task.offset = %g.", (bins - 1) / 2 + offset, offset)
    task = _with_lengths(task, scan, path, size)
    if task.is_scaled:
        log.warning(
            "%s does not state the width of its bins, so it is scaled to suit the prior. Its values and "
            "lengths then have no physical unit. If you know the width, set task.bin_mm.",
            path,
        )
    caveat = " (of unknown scale, so the units mean nothing)" * task.is_scaled
    return task, [
        replace(case, patient=path.name, name=f"measurement {index}{caveat}")
        for index, case in enumerate(_cases(task, scan, size))
    ]


def case_of_scan(task: "PhysicalCT", source: Slice, size: int) -> Slice:
    """Take some views of a data set's whole scan as the measurement, and the FBP of all as the truth."""
    values, angles = linearised(source.raw["sinogram"], task.air, task.hardening), source.raw["angles"]
    (case,) = _cases(
        task, Sinograms(values[None], angles, challenge_angles=source.raw.get("challenge")), size
    )
    if task.truth == "prior":
        return replace(source, geometry=replace(case.geometry, held_out=None), noise=case.noise)
    factor = min(FINER, MAX_SIZE // size)
    fine = reconstructed(task, task.projector(factor * size, angles), values).numpy()
    truth = fine.reshape(1, size, factor, size, factor).mean((2, 4)).astype(np.float32)
    return replace(case, patient=source.patient, name=source.name, truth=truth)


def _with_lengths(task: "PhysicalCT", scan: Sinograms, path: Path, size: int) -> "PhysicalCT":
    assert scan.angles is not None
    if task.bin_mm:
        return replace(task, field_of_view=task.field_of_view or 2 * seen_radius(task))
    if task.field_of_view or task.beam != "parallel":
        if task.field_of_view and replace(task, bins=None).projector(size, scan.angles).bins == task.bins:
            return task  # it has the bins that this task simulates
        raise UqdiffError(f"{path} does not state the width of its {task.bins} bins. Set task.bin_mm.")
    in_bins = _with_lengths(replace(task, bin_mm=1.0), scan, path, size)
    image = reconstructed(in_bins, in_bins.projector(size, scan.angles), scan.values[0])
    brightest = np.quantile(image.numpy(), 0.995)
    if not brightest > 0:
        raise UqdiffError(f"{path} shows no object.")
    task = replace(task, bin_mm=float(f"{brightest / _BRIGHTEST:.3g}"), is_scaled=True)
    return _with_lengths(task, scan, path, size)


def _cases(task: "PhysicalCT", scan: Sinograms, size: int) -> list[Slice]:
    errors = errors_from_detail(task, scan, size) if task.noise is None else [0.0] * len(scan.values)
    return [_case(task, scan, index, size, error) for index, error in enumerate(errors)]


def _case(task: "PhysicalCT", scan: Sinograms, index: int, size: int, from_detail: float) -> Slice:
    assert scan.angles is not None
    group, weights = task.bins_per_pixel(size), None
    values = rebinned(scan.values[index], group)
    if scan.weights is not None:
        with np.errstate(divide="ignore"):
            weights = 1 / rebinned(1 / scan.weights[index], group)
        weights /= weights[weights > 0].mean()

    def measured(views: Mask) -> Array:
        return (
            values[views].ravel() if weights is None else (values * weights**0.5)[views][weights[views] > 0]
        )

    used, held = _views(task, scan)
    geometry = Geometry(used, held if held.any() else None, scan.angles, weights=weights)
    noise: NDArray[Any] | None = None
    if task.noise is None:
        some = evenly(np.ones_like(used), scan.angles, _NOISE_VIEWS)
        operator = task.make_operator((1, size, size), replace(geometry, sampled=some))
        if level := unexplained_noise(operator, measured(some)):
            from_photons = np.exp(values).mean() / task.photons if task.photons else 0
            noise = np.sqrt(np.array(max(level**2 - from_photons, 0) + from_detail**2))
    held_values = measured(held) if held.any() else None
    return Slice("", "", None, (), geometry, measured(used), held_values, noise=noise)


def _views(task: "PhysicalCT", scan: Sinograms) -> tuple[Mask, Mask]:
    """Return the views that solvers get, and those that check them. Unused views serve first for that."""
    angles = scan.angles
    assert angles is not None
    if task.arc != "challenge":
        in_arc = abs(angles - angles[0]) <= (task.arc or math.inf)
    elif scan.challenge_angles is None:
        raise UqdiffError("This scan has no arc of the challenge. Give task.arc in degrees.")
    else:
        in_arc = np.isin(angles.round(3), scan.challenge_angles.round(3))
    used = evenly(in_arc, angles, task.views)
    if used.all():
        return ~(held := held_out_mask(len(angles), task.held_out)), held
    return used, evenly(~used, angles, _MOST_HELD_OUT) & (task.held_out > 0)
