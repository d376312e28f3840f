"""What differs between modalities: units, the operator and the baseline."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from uqdiff.operators.base import LinearOperator
from uqdiff.operators.ct import ParallelBeam
from uqdiff.priors.base import Shape
from uqdiff.tasks import CTMeasurement


class Modality(ABC):
    channels = 1
    offset = 0.5  # an image is offset + scale * x, where x is what the prior sees
    scale = 0.5
    data_range: float | None = 1.0
    baseline_name: str

    @abstractmethod
    def operator(self, measurement: Any, shape: Shape) -> LinearOperator:
        """The forward model on images in the data's units."""

    @abstractmethod
    def baseline(self, operator: Any, y: Tensor, noise: float) -> Tensor:
        """A reconstruction that uses no prior."""

    def to_prior(self, images: Tensor) -> Tensor:
        return (images - self.offset) / self.scale

    def to_data(self, x: Tensor) -> Tensor:
        return self.offset + self.scale * x


class CT(Modality):
    baseline_name = "fbp"

    def operator(self, measurement: CTMeasurement, shape: Shape) -> ParallelBeam:
        return ParallelBeam(shape[-1], measurement.views)

    def baseline(self, operator: ParallelBeam, y: Tensor, noise: float) -> Tensor:
        return operator.fbp(y)


MODALITIES: dict[str, Modality] = {"ct": CT()}
