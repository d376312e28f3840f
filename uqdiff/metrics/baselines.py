"""What solvers are set beside: the scores and the maps of a case's baselines and of its true posterior."""

from typing import Any

from torch import Tensor

from uqdiff.metrics.ensemble import by_band, subspace_variances
from uqdiff.metrics.pixels import Z_95
from uqdiff.metrics.table import Scores, mean_over
from uqdiff.metrics.target import Target

ANALYTIC = (
    *("pixel_variance", "interval_width", "psnr_of_mean", "rmse_of_mean"),
    *("var_observed", "var_null", "null_over_observed", "variance_by_direction"),
)


def baseline_scores(image: Tensor | None, target: Target) -> Scores:
    if image is None:
        return {}
    return {name: float(v) for name, v in target.accuracy(target.domain.view(image[None])).items()}


def pooled_baseline(name: str, cases: list[Scores]) -> dict[str, Any]:
    means = {key: mean_over(cases, key) for key in ("psnr", "ssim", "rmse", "box_psnr")}
    return {"name": name, **means, "per_case": cases}


def analytic_scores(target: Target) -> Scores:
    """Return what endless exact draws would score, where the posterior is known."""
    if (exact := target.exact) is None:
        return {}
    scores = subspace_variances(exact.variance, exact.observed, exact.directions)
    if target.domain.view(exact.mean).shape == exact.mean.shape:  # magnitudes have no closed form
        scores["pixel_variance"] = float(exact.variance.mean())
        scores["interval_width"] = float(2 * Z_95 * exact.variance.sqrt().mean())
        of_mean = target.accuracy(exact.mean[None])
        scores |= {f"{name}_of_mean": float(of_mean[name]) for name in ("psnr", "rmse") if name in of_mean}
    return scores


def singular_values(target: Target, of_directions: Tensor | None) -> Scores:
    """Return the values that go with `variance_by_direction`: each direction's, or else each band's."""
    if of_directions is not None:
        return {"singular_values": of_directions.tolist()}
    return {"singular_values": [*by_band(target.spectral.s), 0.0]} if target.spectral else {}


def target_maps(target: Target) -> dict[str, Tensor]:
    """Return the views that a panel shows beside the solvers'. A complex variance is that of one part."""
    view, images = target.domain.view, {"truth": target.truth, "baseline": target.baseline, "tv": target.tv}
    maps = {name: view(image) for name, image in images.items() if image is not None}
    if exact := target.exact:
        maps["exact_mean"] = view(exact.mean)
        is_real = maps["exact_mean"].shape == exact.mean.shape
        maps["exact_variance"] = exact.variance if is_real else exact.variance.mean(0, keepdim=True)
    return maps
