"""Every figure of one solver on one case."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from uqdiff.metrics.accuracy import SSIM_WINDOW, psnr, rmse, ssim
from uqdiff.metrics.moments import Moments
from uqdiff.operators.base import Spectral

Z_95 = 1.96


@dataclass(frozen=True)
class Reference:
    """What draws are judged against. A figure is left out when what it needs is missing here."""

    truth: Tensor  # [C, H, W], float64
    data_range: float | None
    boxes: Sequence[tuple[int, int, int, int]] = ()
    spectral: Spectral | None = None

    @property
    def in_boxes(self) -> Tensor:
        mask = torch.zeros_like(self.truth, dtype=torch.bool)
        for xmin, ymin, xmax, ymax in self.boxes:
            mask[:, ymin:ymax, xmin:xmax] = True
        return mask

    def accuracy(self, images: Tensor) -> dict[str, Tensor]:
        """One value per image under each name."""
        scores = {"rmse": rmse(images, self.truth)}
        if self.data_range is not None:
            scores["psnr"] = psnr(images, self.truth, self.data_range)
            if min(self.truth.shape[1:]) >= SSIM_WINDOW:
                scores["ssim"] = ssim(images, self.truth, self.data_range)
            if self.boxes:
                mask = self.in_boxes
                scores["box_psnr"] = psnr(images[:, mask], self.truth[mask], self.data_range)
        return scores


@dataclass(frozen=True)
class CaseScore:
    """`figures` and `maps` are empty when fewer than two draws are sound."""

    failed: list[int]  # which draws
    figures: dict[str, float]
    maps: dict[str, Tensor]  # mean, variance and best, each [C, H, W]


def score_case(pieces: Iterable[Tensor], reference: Reference) -> CaseScore:
    """Score the draws in `pieces`, leaving out those that are not finite."""
    pixels, observed = Moments(), Moments()
    scores = defaultdict(list)
    sound, best, best_score = [], reference.truth, -torch.inf
    for piece in pieces:
        sound.append(piece.isfinite().flatten(1).all(1))
        draws = piece[sound[-1]].double()
        if not len(draws):
            continue
        pixels.update(draws)
        if reference.spectral is not None:
            observed.update(reference.spectral.vt(draws))
        accuracy = reference.accuracy(draws)
        for name, values in accuracy.items():
            scores[name].append(values)
        merit, index = accuracy.get("psnr", -accuracy["rmse"]).max(0)
        if merit > best_score:
            best, best_score = draws[index], float(merit)
    failed = (~torch.cat(sound)).nonzero().flatten().tolist()
    if pixels.count < 2:
        return CaseScore(failed, {}, {})

    figures = _accuracy_figures({name: torch.cat(values) for name, values in scores.items()})
    of_mean = reference.accuracy(pixels.mean[None])
    figures |= {f"{name}_of_mean": of_mean[name][0] for name in ("psnr", "rmse") if name in of_mean}
    figures |= _spread_figures(pixels, observed, reference)
    maps = {"mean": pixels.mean, "variance": pixels.variance, "best": best}
    return CaseScore(failed, {name: float(value) for name, value in figures.items()}, maps)


def _accuracy_figures(scores: dict[str, Tensor]) -> dict[str, Tensor]:
    figures = {}
    for name, values in scores.items():
        if name in ("psnr", "ssim"):
            figures |= {
                f"{name}_mean": values.mean(),
                f"{name}_std": values.std(),
                f"{name}_max": values.max(),
            }
        else:
            figures[name] = values.mean()
    return figures


def _spread_figures(pixels: Moments, observed: Moments, reference: Reference) -> dict[str, Tensor]:
    variance = pixels.variance
    half_width = Z_95 * variance.sqrt()
    figures = {
        "pixel_variance": variance.mean(),
        "coverage": ((pixels.mean - reference.truth).abs() <= half_width).double().mean(),
        "interval_width": 2 * half_width.mean(),
    }
    if reference.boxes:
        figures["box_variance"] = variance[reference.in_boxes].mean()
    if observed.count:
        figures |= subspace_variances(variance, observed.variance)
    return figures


def subspace_variances(pixels: Tensor, observed: Tensor) -> dict[str, Tensor]:
    """The mean variance per observed and per null direction. The total is the same in every basis."""
    figures = {"var_observed": observed.mean()}
    if null := pixels.numel() - observed.numel():
        figures["var_null"] = ((pixels.sum() - observed.sum()) / null).clamp(min=0)
    return figures
