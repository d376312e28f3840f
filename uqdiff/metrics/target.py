"""What the draws of one case are judged against."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from uqdiff.domains import Domain
from uqdiff.metrics.accuracy import SSIM_WINDOW, psnr, rmse, ssim
from uqdiff.observation import Case
from uqdiff.operators.base import Spectral
from uqdiff.references.base import Marginals

_ROUNDING = 1e-5  # of the largest value; float32 draws that differ by less are taken to be equal


class Expected(NamedTuple):
    """One feature over the reference's own draws."""

    mean: float
    scatter: float  # its standard deviation from draw to draw
    error: float  # the standard error of `mean`


@dataclass(frozen=True)
class Profile:
    """What a reference's own draws show beyond its marginals."""

    deviation: Tensor  # [C, H, W], of each wavelet coefficient
    expected: dict[str, Expected]  # by feature


@dataclass(frozen=True)
class Target:
    """A case with what else is known about it, all in the data's units."""

    case: Case
    domain: Domain
    baseline: Tensor | None = None  # [C, H, W]
    exact: Marginals | None = None  # of the prior's own posterior
    directions: Tensor | None = None  # [D, C * H * W], along which variances are reported one by one
    profile: Profile | None = None

    @cached_property
    def resolution(self) -> float:
        """The variance below which there is only rounding error."""
        image = self.exact.mean if self.exact else self.truth
        return 0 if image is None else max(_ROUNDING * float(image.abs().max()), 1e-30) ** 2

    @cached_property
    def truth(self) -> Tensor | None:
        """The truth in float64."""
        return None if self.case.truth is None else self.case.truth.double()

    @cached_property
    def true_view(self) -> Tensor:
        """What is scored of the truth, pixel by pixel. For MRI that is its magnitude."""
        assert self.truth is not None
        return self.domain.view(self.truth)

    @cached_property
    def data_range(self) -> float | None:
        return None if self.truth is None else self.domain.range_of(self.true_view)

    @cached_property
    def in_boxes(self) -> Tensor | None:
        """The mask of the pixels in the tumour boxes, if there are any."""
        if not self.case.boxes:
            return None
        mask = torch.zeros_like(self.true_view, dtype=torch.bool)
        for xmin, ymin, xmax, ymax in self.case.boxes:
            mask[:, ymin:ymax, xmin:xmax] = True
        return mask

    @property
    def spectral(self) -> Spectral | None:
        operator = self.case.observation.whitened.operator if self.case.observation else None
        return None if operator is None or operator.why_not_spectral else operator.spectral

    def accuracy(self, views: Tensor) -> dict[str, Tensor]:
        """Score each of `views` [B, C, H, W] by those of rmse, psnr, ssim and box_psnr that apply."""
        if self.truth is None:
            return {}
        truth, box = self.true_view, self.in_boxes
        scores = {"rmse": rmse(views, truth)}
        if self.data_range is not None:
            scores["psnr"] = psnr(views, truth, self.data_range)
            if min(truth.shape[1:]) >= SSIM_WINDOW:
                scores["ssim"] = ssim(views, truth, self.data_range)
            if box is not None:
                scores["box_psnr"] = psnr(views[:, box], truth[box], self.data_range)
        return scores
