"""What one case's draws show about their distance from the reference, each figure with its standard error."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, one_hot

from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.features import Window, clipped, features_of, window_means, windows_of
from uqdiff.priors.lesions import patterns

WINDOW = 3  # pixels a side
# Only a few windows are kept: the worst one after each of these multiples of chance is taken off.
_ALLOWANCES = torch.tensor([-3.0, -2, 0, 1, 2, 4, 6, 8, 16, 64])
LEAST_DRAWS = 10  # for a solver to match
DIFFERENCES = ("peak", "skew")  # the kinds of feature that are compared by difference, and not by ratio
_PROFILE_DRAWS = 400  # the fewest from which a reference's windows are described
_LEAST_CLIPPED_VARIANCE = 0.01  # that of a Gaussian is 0.5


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
    """The signed error of a statistic in the worst windows, and its standard error there."""

    found: Tensor
    chance: Tensor
    windows: int  # in the whole image
    places: list[str]  # which ones these are, in words


class Evidence(NamedTuple):
    draws: int
    ratios: dict[str, Ratio]
    gaps: dict[str, Gap]
    spots: dict[str, Spot]
    is_whole: bool  # whether the reference had what every statistic needs


def evidence_of(e: Ensemble) -> Evidence | None:
    """Return None where the case has no reference that can be relied on."""
    exact, profile = e.target.exact, e.target.profile
    if not (exact and exact.converged):
        return None
    is_whole = bool(profile and profile.maps)
    spots = {"spot": _spot(e)} | (_regions(e) if is_whole else {})
    return Evidence(e.count, _ratios(e), _gaps(e), spots, is_whole)


def _ratios(e: Ensemble) -> dict[str, Ratio]:
    exact, profile, root = e.target.exact, e.target.profile, math.sqrt(e.count)
    assert exact
    features = features_of(e.draws(), e.values.mean, e.count / (e.count - 1), e.target, profile)
    if not profile:
        values, total = features["variance"], float(exact.variance.mean()) + e.target.resolution
        return {"variance": Ratio(float(values.mean()), total, float(values.std()) / root, 0)}
    ratios = {}
    for name, expected in profile.expected.items():
        found = float(features[name].mean())
        # A few draws of a skewed feature understate its scatter, so it is at least the reference's.
        growth = 1 if name.startswith(DIFFERENCES) else found / expected.mean
        scatter = max(float(features[name].std()), growth * expected.scatter)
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
    if reader and exact.patterns is not None:
        gaps |= {name: _pattern_gap(e, table) for name, table in _pattern_tables(exact.patterns).items()}
    return gaps


def _pattern_tables(weights: Tensor) -> dict[str, Tensor]:
    """For each pattern of lesions, tabulate how many it has, and each pair's product about its means."""
    present = patterns(len(weights).bit_length() - 1)
    first, second = torch.triu_indices(present.shape[1], present.shape[1], offset=1)
    centred = present - weights @ present
    return {
        "lesion_count": one_hot(present.sum(1).long()).double(),
        "lesion_pairs": centred[:, first] * centred[:, second],
    }


def _pattern_gap(e: Ensemble, table: Tensor) -> Gap:
    """Compare the means of the columns of `table` [patterns, n] over the draws and over the reference."""
    exact = e.target.exact
    assert exact
    assert exact.reader
    assert exact.patterns is not None
    read, truth = exact.reader.pattern_probabilities, exact.patterns @ table
    return _gap(e, lambda x: read(x) @ table - truth, exact.patterns @ (table - truth) ** 2)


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
    """Find the windows in which the RMS error of the pixels' means is largest, in true deviations."""
    exact = e.target.exact
    assert exact
    variance = exact.variance + e.target.resolution
    errors = (e.values.mean - exact.mean) ** 2 / variance
    chance = (e.values.variance / variance).clamp(min=1) / e.count + 1 / exact.effective_draws
    side = min(WINDOW, *variance.shape[1:])
    found, chance = (avg_pool2d(values, side, stride=1).sqrt().flatten() for values in (errors, chance))
    channels, height, width = variance.shape
    corners = product(range(channels), range(height - side + 1), range(width - side + 1))
    return _worst(found, chance, [Window(side, row, column) for _, row, column in corners])


def _regions(e: Ensemble) -> dict[str, Spot]:
    """Find the windows whose own mean has the largest error, and those where its variance has."""
    exact, profile = e.target.exact, e.target.profile
    assert exact
    assert profile
    maps, windows = profile.maps, windows_of(tuple(exact.mean.shape))
    z = e.moments(lambda x: window_means(x - exact.mean) / maps["window_deviation"])
    chance = (z.variance.clamp(min=1) / e.count + 1 / exact.effective_draws).sqrt()
    spots = {"region_mean": _worst(z.mean, chance, windows)}
    if e.count >= LEAST_DRAWS:
        own = e.moments(
            lambda x: clipped(window_means(x - exact.mean), maps["median"], maps["quartile_range"])
        )
        ratios = (own.variance + _LEAST_CLIPPED_VARIANCE) / (
            maps["clipped_variance"] + _LEAST_CLIPPED_VARIANCE
        )
        error = math.sqrt(2 / (e.count - 1) + 2 / _PROFILE_DRAWS)  # of the logarithm of a Gaussian's variance
        spots["region_variance"] = _worst(ratios.log(), torch.full_like(ratios, error), windows)
    return spots


def _worst(found: Tensor, chance: Tensor, windows: Sequence[Window]) -> Spot:
    scores = [*(found.abs() - _ALLOWANCES[:, None] * chance), found**2 - chance**2]
    worst = torch.stack(scores).argmax(1)
    return Spot(found[worst], chance[worst], len(found), [str(windows[index]) for index in worst.tolist()])
