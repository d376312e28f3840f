"""What one case's draws show about their distance from the reference, each figure with its standard error."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.features import features_of

WINDOW = 3  # pixels a side
# Only a few windows are kept: the worst one after each of these multiples of chance is taken off.
_ALLOWANCES = torch.tensor([-3.0, -2, 0, 1, 2, 4, 6, 8, 16, 64])
LEAST_DRAWS = 10  # for a solver to match


class Ratio(NamedTuple):
    """The mean of a feature over the solver's draws, and over the reference's."""

    found: float
    expected: float
    found_error: float
    expected_error: float


class Gap(NamedTuple):
    """An unbiased estimate of a mean squared difference. What K draws leave by chance is taken off."""

    squared: float
    error: float


class Spot(NamedTuple):
    """The RMS error of the mean in the worst windows, in true deviations, and what chance leaves there."""

    found: Tensor
    chance: Tensor
    windows: int  # in the whole image


class Evidence(NamedTuple):
    draws: int
    ratios: dict[str, Ratio]
    gaps: dict[str, Gap]
    spot: Spot
    is_whole: bool  # whether the reference had what every statistic needs


def evidence_of(e: Ensemble) -> Evidence | None:
    """Return None where the case has no reference that can be relied on."""
    exact, profile = e.target.exact, e.target.profile
    if not (exact and exact.converged):
        return None
    return Evidence(e.count, _ratios(e), _gaps(e), _spot(e), profile is not None)


def _ratios(e: Ensemble) -> dict[str, Ratio]:
    exact, profile, root = e.target.exact, e.target.profile, math.sqrt(e.count)
    assert exact
    deviation = profile.deviation if profile else None
    features = features_of(e.draws(), e.values.mean, e.count / (e.count - 1), e.target, deviation)
    if not profile:
        values, total = features["variance"], float(exact.variance.mean()) + e.target.resolution
        return {"variance": Ratio(float(values.mean()), total, float(values.std()) / root, 0)}
    ratios = {}
    for name, expected in profile.expected.items():
        found = float(features[name].mean())
        # A few draws of a skewed feature understate its scatter, so it is at least the reference's.
        scatter = max(float(features[name].std()), found * expected.scatter / expected.mean)
        error = scatter / math.sqrt(e.count - 1)
        ratios[name] = Ratio(found, expected.mean, error, expected.error)
    if e.count < LEAST_DRAWS:  # a few draws are all about equally far from their own mean
        del ratios["evenness"]
    return ratios


def _gaps(e: Ensemble) -> dict[str, Gap]:
    exact, count = e.target.exact, e.count
    assert exact
    if count < 3:
        return {}
    variance = exact.variance + e.target.resolution
    gaps = {"mean": _gap(e, lambda x: (x - exact.mean) / variance.sqrt(), torch.ones(variance.numel()))}
    if count >= LEAST_DRAWS:
        size = variance.square().mean().sqrt()

        def map_error(x: Tensor) -> Tensor:
            return ((x - e.values.mean) ** 2 * count / (count - 1) - exact.variance) / size

        gap = _gap(e, map_error, 2 * (exact.variance / size).flatten() ** 2)
        # The draws share their mean, so their squares are slightly correlated.
        gaps["map"] = gap._replace(squared=gap.squared - 2 / (count - 1) ** 2)
    if (reader := exact.reader) and (truth := exact.lesions) is not None:
        gaps["lesions"] = _gap(e, lambda x: reader.probabilities(x) - truth, truth * (1 - truth))
    return gaps


def _gap(e: Ensemble, difference: Callable[[Tensor], Tensor], true_variance: Tensor) -> Gap:
    """Estimate the mean square of E[difference(x)] from the products of different draws' differences.

    The error is the jackknife's. It is at least what exact draws with `true_variance` [n] would give.
    """
    assert e.target.exact
    count, moments = e.count, e.moments(lambda x: difference(x).flatten(1))
    floor = float(moments.variance.mean()) * (1 / count + 1 / e.target.exact.effective_draws)
    with_others = []
    for draws in e.draws():
        own = difference(draws).flatten(1)
        with_others.append((own * (count * moments.mean - own)).mean(1))
    jackknife = 2 * float(torch.cat(with_others).std()) / (math.sqrt(count) * (count - 2))
    least = math.sqrt(2 * float(true_variance.square().mean()) / len(true_variance)) / count
    return Gap(float(moments.mean.square().mean()) - floor, max(jackknife, least))


def _spot(e: Ensemble) -> Spot:
    exact = e.target.exact
    assert exact
    variance = exact.variance + e.target.resolution
    errors = (e.values.mean - exact.mean) ** 2 / variance
    chance = (e.values.variance / variance).clamp(min=1) / e.count + 1 / exact.effective_draws
    side = min(WINDOW, *variance.shape[1:])
    found, chance = (avg_pool2d(values, side, stride=1).sqrt().flatten() for values in (errors, chance))
    scores = [*(found - _ALLOWANCES[:, None] * chance), found**2 - chance**2]
    worst = torch.stack(scores).argmax(1)
    return Spot(found[worst], chance[worst], len(found))
