"""Turn a measured scan into cases: complete its geometry, choose its views, and estimate its noise."""

import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, lsqr
from torch import Tensor
from torch.nn.functional import avg_pool2d

from uqdiff.observation import Geometry
from uqdiff.operators.base import LinearOperator as Linear
from uqdiff.operators.projector import Projector
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import MAX_SIZE
from uqdiff.tasks.base import Slice
from uqdiff.tasks.cases import noise_from_residual
from uqdiff.tasks.ct.files import Sinograms, bridged
from uqdiff.tasks.ct.geometry import ScanGeometry
from uqdiff.tasks.recordings import Mask, held_out_mask

log = logging.getLogger(__name__)

_MOST_HELD_OUT, _NOISE_VIEWS = 60, 180
_BRIGHTEST = 0.8  # the image value of the brightest parts of a scan of unknown size
Array = NDArray[np.float64]
_ITERATIONS, _VALUES_PER_PIXEL = 60, 2  # of the fit that estimates the noise

FINER = 4  # a whole scan is reconstructed on a grid that is this much finer than the prior's
_LARGEST_FINE_SIZE = 256  # for the detail; a larger grid needs more views, and minutes for its projector
_CHECKED_VIEWS = 17


def missing_lengths(scanner: ScanGeometry, scan: Sinograms, path: Path, size: int) -> dict[str, Any]:
    """Return the `task.*` settings that give the image and the bins a size, where they have none yet."""
    assert scan.angles is not None
    if scanner.bin_mm:
        return {"field_of_view": scanner.field_of_view or 2 * scanner.seen_radius}
    if scanner.field_of_view or scanner.beam != "parallel":
        simulated = replace(scanner, bins=None)
        if scanner.field_of_view and simulated.projector(size, scan.angles).bins == scanner.bins:
            return {}
        raise UqdiffError(f"{path} does not state the width of its {scanner.bins} bins. Set task.bin_mm.")
    in_bins = replace(scanner, bin_mm=1.0, field_of_view=2 * replace(scanner, bin_mm=1.0).seen_radius)
    image = reconstructed(in_bins, in_bins.projector(size, scan.angles), scan.values[0])
    brightest = np.quantile(image.numpy(), 0.995)
    if not brightest > 0:
        raise UqdiffError(f"{path} shows no object.")
    scaled = replace(scanner, bin_mm=float(f"{brightest / _BRIGHTEST:.3g}"))
    return {"bin_mm": scaled.bin_mm, "field_of_view": 2 * scaled.seen_radius, "is_scaled": True}


_ERROR_PER_BEND = 0.1  # 0.05 to 0.16 on chest slices at 32 to 256 px, with parallel and fan beams


def slices_of(
    scanner: ScanGeometry,
    scan: Sinograms,
    views: tuple[Mask, Mask],
    size: int,
    finds_noise: bool,
    photons: float | None,
) -> list[Slice]:
    """Average each slice's bins to the width of a pixel, and divide its views into the used and the held."""
    assert scan.angles is not None
    (used, held), group, slices = views, scanner.bins_per_pixel(size), []
    from_detail = errors_from_detail(scanner, scan, size) if finds_noise else []
    for index, values in enumerate(rebinned(scan.values, group)):
        weights = noise = None
        if scan.weights is not None:
            with np.errstate(divide="ignore"):
                weights = 1 / rebinned(1 / scan.weights[index], group)
            if not weights.any():
                raise UqdiffError(
                    f"At this size, bins are averaged in groups of {group}. Every group of slice {index} has "
                    "a bin without weight. Fill those in from their neighbours, or use a larger --size."
                )
            weights /= weights[weights > 0].mean()
        if finds_noise and (level := _noise_from_enough_views(scanner, size, scan.angles, values, weights)):
            from_photons = np.exp(values).mean() / photons if photons else 0
            noise = np.sqrt(np.array(max(level**2 - from_photons, 0) + from_detail[index] ** 2))
        geometry = Geometry(used, held if held.any() else None, scan.angles, weights=weights)
        held_values = _weighted(values, weights, held) if held.any() else None
        slices.append(
            Slice("", "", None, (), geometry, _weighted(values, weights, used), held_values, noise=noise)
        )
    return slices


def _noise_from_enough_views(
    scanner: ScanGeometry, size: int, angles: Array, values: Array, weights: Array | None
) -> float | None:
    """Fit an image to as few of the views as are enough, since a fit to all of them is slow."""
    live_bins = values.shape[1] if weights is None else (weights > 0).sum(1).mean()
    enough = math.ceil(1.1 * _VALUES_PER_PIXEL * size**2 / live_bins)
    for count in dict.fromkeys((_NOISE_VIEWS, max(enough, _NOISE_VIEWS))):
        some = _some(np.ones(len(angles), bool), angles, count)
        operator = scanner.operator(size, angles[some], None if weights is None else weights[some])
        if level := unexplained_noise(operator, _weighted(values, weights, some)):
            return level
    return None


def _weighted(values: Array, weights: Array | None, views: Mask) -> Array:
    """Return the measurement [m] of some views, without the bins that have no weight."""
    return values[views].ravel() if weights is None else (values * weights**0.5)[views][weights[views] > 0]


def chosen_views(
    scan: Sinograms, views: int | None, arc: float | str | None, held_out: float
) -> tuple[Mask, Mask]:
    """Return the views that solvers get, and those that check them. Unused views serve first for that."""
    angles = scan.angles
    assert angles is not None
    if not isinstance(arc, str):
        if arc and np.ptp(turned := np.unwrap(angles, period=360)) <= 360:  # as in 350, 355, 0, 5
            angles = turned
        in_arc = abs(angles - angles[0]) <= (arc or math.inf)
    elif scan.challenge_angles is None:
        raise UqdiffError("This scan has no arc of the challenge. Give task.arc in degrees.")
    else:
        in_arc = np.isin(angles.round(3), scan.challenge_angles.round(3))
    used = evenly(in_arc, angles, views)
    if used.all():
        return ~(held := held_out_mask(len(angles), held_out)), held
    return used, _some(~used, angles, _MOST_HELD_OUT) & (held_out > 0)


def linearised(values: Array, air: float, hardening: float) -> Array:
    """Take off what air reads, and undo the beam's hardening with a parabola."""
    y = values - air
    return y + hardening * y**2


def rebinned(values: Array, group: int) -> Array:
    """Average the bins in groups. Those that are left over at the end are dropped."""
    count = values.shape[-1] // group
    return np.asarray(values[..., : count * group].reshape(*values.shape[:-1], count, group).mean(-1))


def evenly(candidates: Mask, angles: Array, count: int | None) -> Mask:
    """Choose `count` of the candidate views, or all, at the even steps that a simulated scan would have."""
    return _some(candidates, angles, count, over_whole_turn=True)


def _some(candidates: Mask, angles: Array, count: int | None, over_whole_turn: bool = False) -> Mask:
    """Choose views at even steps in the order of their angles, between the first and the last.

    The step from the last view round to the first counts too if they are spread `over_whole_turn`.
    """
    indices = np.flatnonzero(candidates)[np.argsort(angles[candidates], kind="stable")]
    if count is None or count >= len(indices):
        return candidates.copy()
    span = np.ptp(angles[indices])
    # After half a turn or a whole one, the last view would nearly repeat the first.
    turn = next((turn for turn in (180, 360) if span <= turn < span * (count + 1) / count), None)
    steps = (len(indices) - 1) * (turn / span if turn and over_whole_turn else 1)
    places = np.linspace(0, steps, count, endpoint=not turn)
    gaps = np.diff(angles[indices])
    if over_whole_turn and gaps.max() > 1.5 * np.median(gaps):  # some are missing
        wanted = angles[indices[0]] + np.linspace(0, turn or span, count, endpoint=not turn)
        nearest = abs(angles[indices] - wanted[:, None]).argmin(1)
        places = nearest if len(set(nearest)) == count else places
    return np.isin(np.arange(len(angles)), indices[np.rint(places).astype(int)])


def unexplained_noise(operator: Linear, y: Array) -> float | None:
    """Estimate the noise from what least squares leaves of `y` [m]. That takes in errors of the model."""
    pixels = math.prod(operator.shape)
    if len(y) < _VALUES_PER_PIXEL * pixels:
        return noise_from_residual(operator, torch.from_numpy(y))
    matrix = LinearOperator(
        (len(y), pixels),
        matvec=lambda x: operator.forward(torch.from_numpy(x).double().view(1, *operator.shape))[0].numpy(),
        rmatvec=lambda r: operator.adjoint(torch.from_numpy(r)[None]).numpy().ravel(),
        dtype=float,
    )
    return float(lsqr(matrix, y, iter_lim=_ITERATIONS)[3] / math.sqrt(len(y) - pixels))


def reconstructed(scanner: ScanGeometry, projector: Projector, values: Array) -> Tensor:
    """Return the FBP [1, 1, size, size] of the projector's views. It is 0 where some of them do not reach."""
    size = projector.size
    image = projector.fbp(torch.from_numpy(rebinned(values, scanner.bins_per_pixel(size))).reshape(1, -1))
    axis = (np.arange(size) - (size - 1) / 2) * projector.pixel_mm
    return image * torch.from_numpy(np.hypot(axis, axis[:, None]) < scanner.seen_radius)


def image_of_whole_scan(
    scanner: ScanGeometry, values: Array, angles: Array, size: int
) -> NDArray[np.float32]:
    """Reconstruct [1, size, size] on a finer grid, and average it over each pixel."""
    factor = min(FINER, MAX_SIZE // size)
    fine = reconstructed(scanner, scanner.projector(factor * size, angles), values).numpy()
    return np.asarray(fine.reshape(1, size, factor, size, factor).mean((2, 4)), np.float32)


def error_from_roughness(recorded: Slice, noise: float, photons: float | None) -> float:
    """Estimate the RMS of what the detail within pixels adds to a measurement, from any number of views.

    Sharp edges cause that error, and they also bend the sinogram from one bin to the next.
    """
    assert recorded.measurement is not None
    geometry, values, spread = recorded.geometry, recorded.measurement, np.ones(1)
    if geometry.weights is not None:
        weights = geometry.weights[geometry.sampled]
        spread = 1 / weights[weights > 0]
        values = values * np.sqrt(spread)
    variance = noise**2 * spread.mean() + (np.exp(values).mean() / photons if photons else 0)
    bends = np.diff(values, 2)  # white noise adds 1 + 4 + 1 times its variance to their square
    return _ERROR_PER_BEND * math.sqrt(max(np.square(bends).sum() / max(len(bends), 1) - 6 * variance, 0))


def errors_from_detail(scanner: ScanGeometry, scan: Sinograms, size: int) -> list[float]:
    """Return, for each slice, the RMS of what the detail within pixels adds to the measured values.

    Least squares cannot see most of this error, since it takes it for a slightly different image. The result
    is 0 for a scan whose bins or views are too sparse to show such detail.
    """
    angles = scan.angles
    assert angles is not None
    factor = min(FINER, scanner.bins_per_pixel(size), _LARGEST_FINE_SIZE // size)
    directions = np.sort(angles % scanner.turn)
    widest_gap = np.diff(directions, append=directions[0] + scanner.turn).max()
    if factor < 2 or widest_gap > 180 / size:
        return [0.0] * len(scan.values)
    every = np.ones(len(angles), bool)
    used = _some(every, angles, round(scanner.turn))
    all_round = scanner.projector(factor * size, angles[used])
    coarse = scanner.projector(size, angles[_some(every, angles, _CHECKED_VIEWS)])
    fine, errors = coarse.resized(factor * size), []
    for index, values in enumerate(scan.values):
        if scan.weights is not None:
            values = bridged(values, scan.weights[index] > 0)
        image = reconstructed(scanner, all_round, values[used])
        missed = fine.forward(image) - coarse.forward(avg_pool2d(image, factor))
        errors.append(float(missed.square().mean().sqrt()))
    return errors
