"""The function behind each metric. It takes one case's ensemble, and returns None where it does not apply."""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from uqdiff.metrics import pixels
from uqdiff.metrics.ensemble import Ensemble

Function = Callable[[Ensemble], Any]


def of_draws(name: str, reduce: Callable[[Tensor], Tensor] = torch.mean) -> Function:
    """Summarise the accuracy `name` of the single draws."""
    return lambda e: reduce(e.accuracy[name]) if name in e.accuracy else None


def of_mean(name: str) -> Function:
    """Take the accuracy `name` of the mean of the draws."""
    return lambda e: e.accuracy_of_mean[name][0] if name in e.accuracy_of_mean else None


def over_pixels(name: str, region: Literal["all", "box", "outside"] = "all") -> Function:
    """Average one of the maps in `Ensemble.by_pixel` over a region."""

    def function(e: Ensemble) -> Tensor | None:
        if not e.by_pixel or region == "all":
            return e.by_pixel[name].mean() if e.by_pixel else None
        box = e.target.in_boxes
        return None if box is None else e.by_pixel[name][box if region == "box" else ~box].mean()

    return function


def by_subspace(name: str) -> Function:
    return lambda e: e.subspaces.get(name)


def by_order(name: str) -> Function:
    return lambda e: None if e.target.truth is None else getattr(e.order, name)


def rank(test: str) -> Function:
    return lambda e: e.ranks.get(test)


def pixel_variance(e: Ensemble) -> Tensor:
    return e.views.variance.mean()


def interval_width(e: Ensemble) -> Tensor | None:
    return 2 * pixels.Z_95 * e.by_pixel["deviation"].mean() if e.by_pixel else None


def ause(e: Ensemble) -> Tensor | None:
    return pixels.ause(e.by_pixel["variance"], e.by_pixel["squared_error"]) if e.by_pixel else None


def held_out_ratio(e: Ensemble) -> Tensor | None:
    """Compare the error in predicting the held-out measurements with the variance that the draws predict."""
    if e.target.case.held_out is None:
        return None
    held_out = e.target.case.held_out.whitened
    predicted = e.moments(held_out.operator.forward)
    return ((held_out.y - predicted.mean) ** 2 / (predicted.variance + held_out.sigma_y**2)).nanmean()


# The rest compare with the true posterior. MRI counts with its complex values there.
def variance(e: Ensemble) -> Tensor | None:
    return e.values.variance.mean() if e.target.exact else None


def exact_variance(e: Ensemble) -> Tensor | None:
    return e.target.exact.variance.mean() if e.target.exact else None


def variance_error(e: Ensemble) -> Tensor | None:
    """Return the standard error of `variance`, from the scatter of the draws' distances to their mean."""
    if not e.target.exact:
        return None
    distances = torch.cat([(draws - e.values.mean).square().flatten(1).mean(1) for draws in e.draws()])
    return distances.std() * math.sqrt(e.count) / (e.count - 1)


def variance_map_error(e: Ensemble) -> Any:
    exact = e.target.exact
    return (e.values.variance - exact.variance).norm() / exact.variance.norm() if exact else None


def mean_error(e: Ensemble) -> Tensor | None:
    """Return the error of the mean in true deviations, over the pixels that are uncertain at all."""
    if not (exact := e.target.exact):
        return None
    uncertain = exact.variance > 1e-12 * exact.variance.max()
    return ((e.values.mean - exact.mean) ** 2 / exact.variance)[uncertain].mean().sqrt()
