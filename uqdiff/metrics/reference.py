"""What the draws of one case are judged against."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from uqdiff.metrics.accuracy import SSIM_WINDOW, psnr, rmse, ssim
from uqdiff.operators.base import Operator, Spectral

Figures = dict[str, float | list[float]]


@dataclass(frozen=True)
class ExactPosterior:
    mean: Tensor  # [C, H, W]
    variance: Tensor  # [C, H, W]
    observed: Tensor  # the variance along each singular direction
    directions: Tensor | None  # the variance along each of `Reference.directions`


@dataclass(frozen=True)
class Observation:
    operator: Operator
    y: Tensor  # [m]
    sigma_y: float


@dataclass(frozen=True)
class Reference:
    """All in float64 and the data's units. A figure is left out when what it needs is missing here."""

    truth: Tensor | None  # [C, H, W]
    data_range: float | None = None
    view: Callable[[Tensor], Tensor] = torch.clone  # what is scored pixel by pixel: magnitudes, for MRI
    boxes: Sequence[tuple[int, int, int, int]] = ()
    observation: Observation | None = None
    held_out: Observation | None = None  # measurements that the solver did not see
    baseline: Tensor | None = None
    directions: Tensor | None = None  # [D, C * H * W]
    exact: ExactPosterior | None = None

    @cached_property
    def target(self) -> Tensor:
        assert self.truth is not None
        return self.view(self.truth)

    @cached_property
    def in_boxes(self) -> Tensor:
        mask = torch.zeros_like(self.target, dtype=torch.bool)
        for xmin, ymin, xmax, ymax in self.boxes:
            mask[:, ymin:ymax, xmin:xmax] = True
        return mask

    @property
    def spectral(self) -> Spectral | None:
        if self.observation is None or self.observation.operator.why_not_spectral:
            return None
        return self.observation.operator.spectral

    def accuracy(self, views: Tensor) -> dict[str, Tensor]:
        """One value per image under each name."""
        if self.truth is None:
            return {}
        scores = {"rmse": rmse(views, self.target)}
        if self.data_range is not None:
            scores["psnr"] = psnr(views, self.target, self.data_range)
            if min(self.target.shape[1:]) >= SSIM_WINDOW:
                scores["ssim"] = ssim(views, self.target, self.data_range)
            if self.boxes:
                scores["box_psnr"] = psnr(
                    views[:, self.in_boxes], self.target[self.in_boxes], self.data_range
                )
        return scores
