"""What the draws say of a region: its mean, its area, and how it stands out from its surroundings."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import grey_dilation, grey_erosion, maximum_filter
from torch import Tensor

from uqdiff.conformal.pixels import Reconstruction
from uqdiff.metrics.ensemble import Ensemble
from uqdiff.regions import Array, Region
from uqdiff.tasks.recordings import Mask

SMALL = 4  # pixels; the mean of a smaller region is mostly mixed with its surroundings
_RING = 2  # pixels around a region are its surroundings
_NEIGHBOURS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)
_BAND = 32  # neighbouring singular directions, over which the images' spread is averaged


class Quantity(NamedTuple):
    """A number that was computed on each draw. Each bound is `estimate` plus a factor times `scale`."""

    estimate: float
    deviation: float
    scale: float
    truth: float | None
    unit: float  # takes the place of `scale` for lesions of a known size

    @property
    def error(self) -> float:
        """By how much the true value lies above the estimate."""
        assert self.truth is not None
        return self.truth - self.estimate


@dataclass(frozen=True)
class Reading:
    """Values are in the domain's physical unit, and the area is in pixels."""

    region: Region
    quantities: dict[str, Quantity]  # "mean" and, where there is a threshold, "area"
    contrasts: Array  # [K], each draw's mean in the region less that around it


def surroundings(weights: Array) -> Mask:
    inside = weights > 0
    return np.asarray(maximum_filter(inside, 2 * _RING + 1) & ~inside)


def other_outlines(region: Region, image: Array) -> dict[str, float | None]:
    """Return the mean of an image [H, W] under the region's mask if that is a pixel smaller, and larger."""
    moves = {"smaller": grey_erosion, "larger": grey_dilation}
    masks = {name: move(region.weights, footprint=_NEIGHBOURS) for name, move in moves.items()}
    return {name: float(np.average(image, weights=one)) if one.any() else None for name, one in masks.items()}


def contrast_weights(region: Region, background: Mask | None = None) -> Array:
    """Return the weights [H, W] that take the mean around a region off the mean within it.

    Only the surroundings that belong to the `background` count, if any do.
    """
    ring = surroundings(region.weights)
    if background is not None and (ring & background).any():
        ring &= background
    return np.asarray(region.weights / region.size - ring / ring.sum()) if ring.any() else 0 * region.weights


class Gauge:
    """Holds only the pixels that matter to one region."""

    def __init__(self, region: Region, threshold: float | None, background: Mask | None = None) -> None:
        contrast = contrast_weights(region, background).ravel()
        self._pixels = np.flatnonzero((contrast != 0) | (region.weights.ravel() > 0))
        self._weights, self._contrast = region.weights.ravel()[self._pixels], contrast[self._pixels]
        self._threshold = math.inf if threshold is None else threshold

    def __call__(self, images: Array) -> Array:
        """Return the mean, the area and the contrast [3, B] of flattened images."""
        values, weights = images[:, self._pixels], self._weights
        mean, area = values @ weights / weights.sum(), (values > self._threshold) @ weights
        return np.stack([mean, area, values @ self._contrast])


def read_regions(
    regions: Sequence[Region],
    draws: Iterable[Tensor],
    truth: Tensor | None,
    reconstruction: Reconstruction,
    threshold: float | None,
) -> list[Reading]:
    """Read each region off every finite draw. `draws` arrive in pieces [k, C, H, W], in the data's units."""
    domain, gauges = reconstruction.domain, [Gauge(region, threshold) for region in regions]

    def gauged(images: Tensor) -> Array:
        flat = domain.to_physical(domain.view(images.double())).mean(1).flatten(1).numpy()
        return np.stack([gauge(flat) for gauge in gauges])

    if not regions:
        return []
    by_draw = np.concatenate([*map(gauged, draws)], axis=2)
    true = [(None, None)] * len(regions) if truth is None else gauged(truth[None])[:, :2, 0].tolist()
    pixel_scale, readings = domain.physical_scale * reconstruction.scale.mean(0), []
    for region, (means, areas, contrasts), (true_mean, true_area) in zip(regions, by_draw, true, strict=True):
        # A few draws may agree by chance. The floors keep such a region from setting the factor for all.
        typical = float((region.weights * pixel_scale).sum()) / region.size
        quantities = {"mean": _quantity(means, 0.5 * typical / math.sqrt(max(region.size, 1)), true_mean, 1)}
        if threshold is not None:
            quantities["area"] = _quantity(areas, 0.1 * math.sqrt(region.size), true_area, region.size)
        readings.append(Reading(region, quantities, contrasts))
    return readings


def _quantity(values: Array, floor: float, truth: float | None, unit: float) -> Quantity:
    deviation = float(values.std(ddof=1))
    return Quantity(float(values.mean()), deviation, deviation + floor, truth, unit)


def measured_part(ensemble: Ensemble) -> Tensor | None:
    """Project the draws' mean [C, H, W] on the measured directions. This needs the operator's spectral form.

    A direction counts as measured if its noise is below the RMS size of the draws along its band.
    """
    spectral, observation = ensemble.target.spectral, ensemble.target.case.observation
    if spectral is None or observation is None:
        return None
    along, order = ensemble.moments(spectral.vt), spectral.s.argsort(descending=True)
    energy, is_measured = along.mean**2 + along.variance, torch.zeros_like(spectral.s, dtype=torch.bool)
    for band in order.split(_BAND):
        is_measured[band] = observation.sigma_y / spectral.s[band] < energy[band].mean().sqrt()
    return spectral.v((along.mean * is_measured)[None])[0]


def measured_contrast(region: Region, ensemble: Ensemble, measured: Tensor) -> float:
    """Return the part of the region's contrast that lies in `measured`, in the domain's physical unit.

    For MRI that is the part in phase with the mean, since the magnitude is not linear.
    """
    domain = ensemble.target.domain
    with torch.inference_mode(False):
        _, part = torch.autograd.functional.jvp(domain.view, ensemble.values.mean.clone(), measured.clone())
    return domain.physical_scale * float((part.nan_to_num().mean(0).numpy() * contrast_weights(region)).sum())
