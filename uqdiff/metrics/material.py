"""Metrics for an object of one material: where it is, and each pixel's probability of holding it."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.functions import Function

_EDGES = torch.tensor([0.1, 0.3, 0.7, 0.9], dtype=torch.float64)  # between five classes of probability


def _of_material(function: Callable[[Ensemble, Tensor, Tensor], Any]) -> Function:
    """Give `function` the share of the draws in which each pixel is material, and whether it truly is."""

    def applied(e: Ensemble) -> Any:
        if (threshold := e.target.domain.material_threshold) is None or e.target.truth is None:
            return None
        shares = e.moments(lambda draws: (draws > threshold).double()).mean
        return function(e, shares, (e.target.truth > threshold).double())

    return applied


def correlation(found: Tensor, true: Tensor) -> float:
    """Return the Matthews correlation of two masks, which is Pearson's. It is 0 if one of them is blank."""
    return float(torch.corrcoef(torch.stack([found.flatten(), true.flatten()]).double())[0, 1].nan_to_num())


@_of_material
def matthews(e: Ensemble, shares: Tensor, true: Tensor) -> float:
    return correlation((e.values.mean > (e.target.domain.material_threshold or 0)).double(), true)


@_of_material
def brier(e: Ensemble, shares: Tensor, true: Tensor) -> Tensor:
    return (shares - true).square().mean()


@_of_material
def predicted_brier(e: Ensemble, shares: Tensor, true: Tensor) -> Tensor:
    """Return the Brier score to expect if the truth were one more draw."""
    return (shares * (1 - shares)).mean() * (e.count + 1) / (e.count - 1)


@_of_material
def observed_shares(e: Ensemble, shares: Tensor, true: Tensor) -> list[float]:
    return _by_class(true, shares)


@_of_material
def predicted_shares(e: Ensemble, shares: Tensor, true: Tensor) -> list[float]:
    return _by_class(shares, shares)


def _by_class(values: Tensor, shares: Tensor) -> list[float]:
    classes = torch.bucketize(shares, _EDGES)
    return [float(values[classes == n].mean()) if n in classes else math.nan for n in range(len(_EDGES) + 1)]
