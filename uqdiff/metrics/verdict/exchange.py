"""The exchangeability test, which needs no reference (Geweke, 2004; Talts et al., 2018).

Draw x from the prior, measure it, and draw x¹ and x² from the solver. If the solver is right, the three are
exchangeable given the measurement. So each of these ratios is 1:

    E |B(x¹ - x²)|² / E |B(x¹ - x)|²    for any linear B,
    E f(x¹) / E f(x)                    for any feature f.

The first is reported as r / (2 - r), which is the variance of the draws over the squared error of their mean.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice, permutations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.features import misfits, variances_by_part
from uqdiff.metrics.target import over_pieces
from uqdiff.metrics.verdict.judge import ONE_SIDED, Check, Judgement, reach, with_failures
from uqdiff.priors.haar import to_haar

TOLERANCES = {
    "variance": 1.15,
    "misfit": 1.25,
    "roughness": 1.05,
    "band": 1.4,
    "null": 1.4,
    "scale": 1.5,
    "window": 1.5,
    "widest": 1.5,
}
LEAST_CASES = 10  # for any outcome but "cannot tell"
_CASES = ((255, 2000), (64 * 64, 256), (3 * 128 * 128, 96), (math.inf, 32))  # by the values in an image
_FEATURES = ("misfit", "roughness")
_LEAST_DETAIL = 1e-3  # in the data's units; it keeps flat regions from deciding the roughness
_LARGEST_RATIO = 2 - 1e-9  # r is 2 for draws whose mean has no error
_WIDEST_DIRECTIONS, _ROUNDING = 8, 1e-10
_MOST_KEPT_VALUES = 2**24  # of the images from which the widest directions are found


class Pair(NamedTuple):
    """One case's two sides of a ratio."""

    among_draws: float
    with_truth: float


class Exchange(NamedTuple):
    """What one case adds to the test."""

    pairs: dict[str, Pair]
    errors: Tensor | None  # [2, n], of its first two draws


def usual_cases(shape: Sequence[int]) -> int:
    """Return the default number of cases. A larger image says more, and costs more."""
    return next(cases for most_values, cases in _CASES if math.prod(shape) <= most_values)


def exchange_of(e: Ensemble) -> Exchange:
    """Return both sides of every statistic, for a case whose ground truth was drawn from the prior."""
    target, count, truth = e.target, e.count, e.target.truth
    assert truth is not None
    spread = _mean_over(variances_by_part(x - e.values.mean, target, pooled=True) for x in e.draws())
    errors = _mean_over(variances_by_part(x - truth, target, pooled=True) for x in e.draws())
    pairs = {
        name: _weighted(2 * spread[name] * count / (count - 1), error, count, target.resolution)
        for name, error in errors.items()
    }

    of_draws, of_truth = (
        _mean_over(_features(x, e) for x in e.draws()),
        _mean_over([_features(truth[None], e)]),
    )
    for name, own in of_draws.items():
        # The misfit has the same size in every case, and left as it is, it shows a rare wild draw.
        whole = 1 if name == "misfit" else (count * own + of_truth[name]) / (count + 1)
        pairs[name] = Pair(own / whole, of_truth[name] / whole)

    first_two = torch.stack([*islice(chain.from_iterable(e.draws()), 2)])
    has_room = target.case.index * truth.numel() < _MOST_KEPT_VALUES
    return Exchange(pairs, (first_two - truth).flatten(1).float() if has_room else None)


def _weighted(among_draws: float, with_truth: float, draws: int, least: float) -> Pair:
    """Divide two mean squared distances by their mean over all pairs of the draws and the ground truth.

    That treats all images alike, so the ratio stays 1. It keeps a few cases of large variance from deciding.
    """
    whole = ((draws - 1) * among_draws + 2 * with_truth) / (draws + 1) + least
    return Pair((among_draws + least) / whole, (with_truth + least) / whole)


def _widest(errors: Tensor) -> list[Pair]:
    """Return each case's pair along the principal components of the other half's errors [N, 2, n]."""
    pairs, least = [], float(_ROUNDING * errors.square().mean()) + 1e-30
    for own, others in permutations(errors.double().tensor_split(2)):
        axes = torch.linalg.svd(others.mean(1), full_matrices=False).Vh[:_WIDEST_DIRECTIONS]
        for first, second in own @ axes.T:
            with_truth = float(first @ first + second @ second) / 2
            pairs.append(_weighted(float((first - second).square().sum()), with_truth, 2, least))
    return pairs


def roughness(images: Tensor) -> Tensor:
    """Return the geometric mean [B] of the Haar coefficients' sizes. Nearly all of them are details."""
    coefficients = to_haar(images) if images.shape[2] == images.shape[3] else _differences(images)
    return (coefficients.abs() + _LEAST_DETAIL).log().flatten(1).mean(1).exp()


def judge_exchange(cases: Sequence[Exchange], failed_share: float = 0) -> Judgement:
    """Judge independent cases. `failed_share` of the draws have diverged."""
    names = [name for name in cases[0].pairs if all(name in case.pairs for case in cases)]
    pairs = {name: [case.pairs[name] for case in cases] for name in names}
    if len(errors := [case.errors for case in cases if case.errors is not None]) >= LEAST_CASES:
        pairs["widest"] = _widest(torch.stack(errors))
    level = ONE_SIDED / len(pairs)  # any statistic may show a difference, so they share that chance
    checks = [ratio_check(name, own, level, name not in _FEATURES) for name, own in pairs.items()]
    if len(cases) < LEAST_CASES:  # so few ratios are too far from Gaussian for their bounds to hold
        checks = [replace(check, low=min(check.low, 1)) for check in checks]
    return Judgement(with_failures(checks, failed_share), len(cases) >= LEAST_CASES, has_reference=False)


def ratio_check(name: str, pairs: Sequence[Pair], level: float, is_of_distances: bool) -> Check:
    """Pool the cases' pairs. The scatter between cases gives the bounds, of which the lower has `level`."""
    among, with_truth = np.array(pairs).T
    ratio, count = max(among.mean() / with_truth.mean(), 1e-30), len(pairs)
    residuals = among / max(among.mean(), 1e-300) - with_truth / with_truth.mean()
    error = float(np.linalg.norm(residuals)) / max(count - 1, 1) if count > 1 else 1.0

    def logarithm(errors: float) -> float:
        """Return the logarithm of the reported value, so many standard errors away from the estimate."""
        moved = math.log(ratio) + errors * error
        bounded = min(math.exp(min(moved, 1)), _LARGEST_RATIO)
        return moved - math.log(2 - bounded) if is_of_distances else moved

    freedom, unit = max(count - 1, 1), math.log(TOLERANCES[name.split()[0]])
    far, near = reach(level, freedom), reach(ONE_SIDED, freedom)
    low = max(logarithm(-far), -logarithm(far), 0)
    if name == "misfit":  # a wild draw inflates the error too, but Markov's inequality still bounds the ratio
        low = max(low, math.log(ratio * level))
    high = max(logarithm(near), -logarithm(-near))
    size = logarithm(0)
    return Check(name, math.exp(size), abs(size) / unit, low / unit, high / unit, int(np.sign(size)))


def _features(images: Tensor, e: Ensemble) -> dict[str, Tensor]:
    misfit = misfits(images, e.target)
    return {"roughness": roughness(images)} | ({} if misfit is None else {"misfit": misfit})


def _differences(images: Tensor) -> Tensor:
    return torch.cat([images.diff(dim=axis).flatten(1) for axis in (2, 3)], dim=1)


def _mean_over(pieces: Iterable[dict[str, Tensor]]) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in over_pieces(pieces).items()}
