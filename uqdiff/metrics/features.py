"""Numbers that describe single draws. A solver's draws should give each the mean that the reference's give.

A feature's name is its kind, and for some kinds a number: "band 1", "scale 0" and so on.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from uqdiff.metrics.target import Expected, Profile, Target
from uqdiff.priors.haar import haar_levels, to_haar

BANDS, ZONES = 8, 4
_LEAST_UNEVENNESS = 1e-3
_BATCHES = 20  # of consecutive draws, whose means show the error of a Markov chain


def features_of(
    pieces: Iterable[Tensor], centre: Tensor, factor: float, target: Target, deviation: Tensor | None
) -> dict[str, Tensor]:
    """Return each feature [K] of the draws in `pieces`.

    A variance is taken about `centre`, and multiplied by `factor`. `deviation` is that of the reference's
    wavelet coefficients.
    """
    parts = defaultdict(list)
    for draws in pieces:
        variances = _variances(draws - centre, target)
        found = {name: factor * values + target.resolution for name, values in variances.items()}
        for name, values in (found | _shapes(draws, target, deviation)).items():
            parts[name].append(values)
    features = {name: torch.cat(values) for name, values in parts.items()}
    sizes = features["variance"].log()
    # The small number keeps the ratio sound where all draws are equal.
    return features | {"evenness": (sizes - sizes.mean()).abs() * factor + _LEAST_UNEVENNESS}


def make_profile(pieces: list[Tensor], target: Target) -> Profile:
    """Describe the reference by its own draws."""
    exact = target.exact
    assert exact
    count = sum(map(len, pieces))
    squares = torch.stack([to_haar(piece.double() - exact.mean).square().sum(0) for piece in pieces]).sum(0)
    deviation = (squares / count + target.resolution).sqrt()
    features = features_of((piece.double() for piece in pieces), exact.mean, 1, target, deviation)
    expected = {}
    for name, values in features.items():
        batches = torch.stack([batch.mean() for batch in values.tensor_split(_BATCHES)])
        error = max(batches.std() / math.sqrt(_BATCHES), values.std() / math.sqrt(count))
        expected[name] = Expected(float(values.mean()), float(values.std()), float(error))
    # A closed form gives the total variance without error.
    total_error = expected["variance"].error if math.isfinite(exact.effective_draws) else 0
    total = float(exact.variance.mean()) + target.resolution
    return Profile(
        deviation, expected | {"variance": expected["variance"]._replace(mean=total, error=total_error)}
    )


def misfits(draws: Tensor, target: Target) -> Tensor | None:
    """Return chi² / m [B]: each draw's squared residual, over the noise's variance. It needs some noise."""
    if not (observation := target.case.observation) or observation.sigma_y == 0:
        return None
    residual = observation.whitened.y - observation.whitened.operator.forward(draws).detach()
    return residual.square().mean(1) / observation.sigma_y**2


def _variances(r: Tensor, target: Target) -> dict[str, Tensor]:
    """Return the mean square [B] of the residuals `r`: in all, by singular band, and by spatial scale."""
    squares = r.square().flatten(1)
    found = {"variance": squares.mean(1)}
    if spectral := target.spectral:
        observed = spectral.vt(r).square()
        bands = observed.tensor_split(min(BANDS, observed.shape[1]), dim=1)
        found |= {f"band {number}": band.mean(1) for number, band in enumerate(bands, start=1)}
        if null := squares.shape[1] - observed.shape[1]:
            found["null"] = (squares.sum(1) - observed.sum(1)).clamp(min=0) / null
    levels, wavelets = haar_levels(r.shape[-1]), to_haar(r).square()
    if levels.any():
        found |= {
            f"scale {n}": wavelets[..., levels == n].flatten(1).mean(1) for n in levels.unique().tolist()
        }
    return found


def _shapes(draws: Tensor, target: Target, deviation: Tensor | None) -> dict[str, Tensor]:
    """Return the features [B] that are no variances."""
    exact, found = target.exact, {}
    assert exact
    if (misfit := misfits(draws, target)) is not None:
        found["misfit"] = misfit
    # Absolute values, unlike squares, are not swamped by the rare large values of a heavy tail.
    r, least = draws - exact.mean, math.sqrt(target.resolution)
    sizes = ((r.abs() + least) / (exact.variance.sqrt() + least)).flatten(1)
    zones = exact.variance.flatten().argsort(stable=True).tensor_split(ZONES)
    found |= {f"zone {number}": sizes[:, zone].mean(1) for number, zone in enumerate(zones, start=1)}
    if deviation is not None:
        found["tails"] = ((to_haar(r).abs() + least) / deviation).flatten(1).mean(1)
    if exact.reader:
        amplitudes = exact.reader.amplitudes(draws)
        found["lesion_shape"] = torch.minimum(amplitudes**2, (amplitudes - 1) ** 2).mean(1)
    return found
