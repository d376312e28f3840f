"""What the draws of one case are judged against."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from uqdiff.domains import Domain
from uqdiff.metrics.accuracy import SSIM_WINDOW, psnr, rmse, ssim
from uqdiff.observation import Case
from uqdiff.operators.base import Spectral
from uqdiff.references.base import Marginals


@dataclass(frozen=True)
class Target:
    """A case with what else is known about it, all in the data's units."""

    case: Case
    domain: Domain
    baseline: Tensor | None = None  # [C, H, W]
    exact: Marginals | None = None  # of the prior's own posterior
    directions: Tensor | None = None  # [D, C * H * W], along which variances are reported one by one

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
