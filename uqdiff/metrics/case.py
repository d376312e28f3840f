"""Every figure of one solver on one case."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from uqdiff.metrics.moments import Moments
from uqdiff.metrics.pixels import interval_figures, order_figures, score_histogram
from uqdiff.metrics.ranks import truth_ranks
from uqdiff.metrics.reference import Figures, Reference
from uqdiff.metrics.subspaces import against_exact, subspace_figures

Pieces = Callable[[], Iterable[Tensor]]  # each call goes through the case's draws again


@dataclass(frozen=True)
class CaseScore:
    """Everything but `failed` is empty when fewer than two draws are sound."""

    failed: list[int]  # which draws
    figures: Figures = field(default_factory=dict)
    maps: dict[str, Tensor] = field(default_factory=dict)  # of the views: mean, variance and best
    histogram: Tensor | None = None  # of each pixel's error in deviations


def score_case(pieces: Pieces, reference: Reference, ties: np.random.Generator) -> CaseScore:
    """Score the draws, leaving out those that are not finite."""
    finite = torch.cat([piece.isfinite().flatten(1).all(1) for piece in pieces()])
    failed = (~finite).nonzero().flatten().tolist()
    if finite.sum() < 2:
        return CaseScore(failed)

    def sound() -> Iterator[Tensor]:
        kept = (piece[piece.isfinite().flatten(1).all(1)] for piece in pieces())
        return (draws.double() for draws in kept if len(draws))

    moments, scores, best = _first_pass(sound(), reference)
    views, values = moments["views"], moments["values"]
    figures: Figures = {"pixel_variance": float(views.variance.mean())}
    maps = {"mean": views.mean, "variance": views.variance}
    if "observed" in moments:
        along = moments["directions"].variance if "directions" in moments else None
        figures |= subspace_figures(values.variance, moments["observed"].variance, along)
    if reference.exact:
        figures |= against_exact(values, sound(), reference.exact)
    if reference.held_out:
        predicted, held_out = moments["held_out"], reference.held_out
        surprise = (held_out.y - predicted.mean) ** 2 / (predicted.variance + held_out.sigma_y**2)
        figures["held_out_ratio"] = float(surprise.nanmean())
    if reference.truth is None or best is None:
        return CaseScore(failed, figures, maps)

    of_mean = reference.accuracy(views.mean[None])
    figures |= {f"{name}_of_mean": float(of_mean[name]) for name in ("psnr", "rmse") if name in of_mean}
    figures |= _accuracy_figures(scores) | interval_figures(views, reference)
    figures |= order_figures(lambda: map(reference.view, sound()), views.count, reference.target)
    figures |= truth_ranks(sound(), values, reference, ties)
    return CaseScore(failed, figures, maps | {"best": best}, score_histogram(views, reference.target))


def _first_pass(
    pieces: Iterable[Tensor], reference: Reference
) -> tuple[dict[str, Moments], dict[str, Tensor], Tensor | None]:
    """The moments of each linear map of the draws, each draw's accuracy, and the most accurate draw."""
    moments: dict[str, Moments] = defaultdict(Moments)
    scores, best, best_merit = defaultdict(list), None, -math.inf
    for draws in pieces:
        views = reference.view(draws)
        moments["views"].update(views)
        moments["values"].update(draws)
        if reference.spectral:
            moments["observed"].update(reference.spectral.vt(draws))
        if reference.directions is not None:
            moments["directions"].update(draws.flatten(1) @ reference.directions.T)
        if reference.held_out:
            moments["held_out"].update(reference.held_out.operator.forward(draws))
        if accuracy := reference.accuracy(views):
            for name, values in accuracy.items():
                scores[name].append(values)
            merit, index = accuracy.get("psnr", -accuracy["rmse"]).max(0)
            if merit > best_merit:
                best, best_merit = views[index], float(merit)
    return moments, {name: torch.cat(values) for name, values in scores.items()}, best


def _accuracy_figures(scores: dict[str, Tensor]) -> Figures:
    figures: dict[str, Tensor] = {}
    for name, values in scores.items():
        if name in ("psnr", "ssim"):
            figures |= {
                f"{name}_mean": values.mean(),
                f"{name}_std": values.std(),
                f"{name}_max": values.max(),
            }
        else:
            figures[name] = values.mean()
    return {name: float(value) for name, value in figures.items()}
