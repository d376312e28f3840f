"""The physics of a run: truths become measurements, and measurements become problems for a solver."""

from functools import cached_property

import torch
from torch import Tensor

from uqdiff.modalities import MODALITIES
from uqdiff.operators.base import Scaled
from uqdiff.priors.base import Shape
from uqdiff.rng import Purpose, Rng
from uqdiff.solvers.base import Problem
from uqdiff.tasks import Measurement


class Experiment:
    def __init__(self, modality: str, measurement: Measurement, shape: Shape) -> None:
        self.modality, self.noise = MODALITIES[modality], measurement.noise
        self.operator = self.modality.operator(measurement, shape)
        self._on_prior = Scaled(self.operator, self.modality.scale)

    def measure(self, truths: Tensor, seed: int) -> Tensor:
        """The one noisy measurement of each case, [N, m] in float64."""
        y = self.operator.forward(truths.double())
        keys = [(case,) for case in range(len(y))]
        return y + self.noise * Rng(seed, keys, purpose=Purpose.MEASUREMENT, dtype=y.dtype).normal(
            y.shape[1:]
        )

    def baseline(self, y: Tensor) -> Tensor:
        return self.modality.baseline(self.operator, y, self.noise)

    def problem(
        self, y: Tensor, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32
    ) -> Problem:
        """Images are offset + scale * x, so a solver gets y - A(offset) and the operator scale * A."""
        return Problem(self._on_prior, (y - self._offset).to(device, dtype), self.noise)

    @cached_property
    def _offset(self) -> Tensor:
        return self.operator.forward(torch.full((1, *self.operator.shape), self.modality.offset).double())
