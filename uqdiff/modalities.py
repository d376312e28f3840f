"""What differs between modalities: units, the operator, the baseline, and what is scored."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.fft
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqdiff.operators.base import Operator
from uqdiff.operators.ct import ParallelBeam
from uqdiff.operators.function import rows_of
from uqdiff.operators.least_squares import ridge
from uqdiff.operators.matrix import Matrix
from uqdiff.operators.mri import MultiCoil, column_mask
from uqdiff.operators.scatter import Born
from uqdiff.priors.base import Shape
from uqdiff.tasks import CTMeasurement, MRIMeasurement, ScatterMeasurement, ToyMeasurement

Arrays = Mapping[str, NDArray[Any]]
_MEAN_SQUARE = 0.1  # of a typical image in [0, 1]


class Modality(ABC):
    channels = 1
    offset = 0.5  # an image is offset + scale * x, where x is what the prior sees
    scale = 0.5
    noise_share = 1.0  # sigma_y over task.noise; a complex value's noise is shared by its two parts
    geometry: tuple[str, ...] = ("sampled",)  # the arrays that a case's operator depends on, if it has them
    shares_operator = True  # between all cases of a run
    baseline_name = "least_squares"

    @abstractmethod
    def operator(self, measurement: Any, shape: Shape, arrays: Arrays) -> Operator:
        """The forward model on images in the data's units."""

    def baseline(self, operator: Any, y: Tensor, sigma_y: float) -> Tensor:
        """A reconstruction that uses no learned prior; here the posterior mean for white images."""
        return ridge(operator, y, sigma_y**2 / _MEAN_SQUARE)

    def recorded(self, measurement: Any, operator: Any, arrays: Arrays) -> Tensor | None:
        """What the scanner measured, or None if the measurement is to be simulated."""
        return None

    def view(self, images: Tensor) -> Tensor:
        """What is shown and scored of images [..., C, H, W]."""
        return images

    def data_range(self, truth: Tensor) -> float | None:
        """For PSNR and SSIM, given the view of the truth."""
        return 1.0

    def directions(self, measurement: Any) -> tuple[Tensor, Tensor] | None:
        """Singular values [n] and a whole basis [n, n], where variances are reported one by one."""
        return None

    def to_prior(self, images: Tensor) -> Tensor:
        return (images - self.offset) / self.scale

    def to_data(self, x: Tensor) -> Tensor:
        return self.offset + self.scale * x


class Toy(Modality):
    offset, scale = 0.0, 1.0
    baseline_name = "pseudo_inverse"

    def directions(self, measurement: ToyMeasurement) -> tuple[Tensor, Tensor]:
        if measurement.operator == "identity":
            return torch.ones(16).double(), torch.eye(16).double()
        return torch.tensor([1.0, 0.0] * 8).double(), torch.from_numpy(
            scipy.fft.dct(np.eye(16), axis=0, norm="ortho")
        )

    def operator(self, measurement: ToyMeasurement, shape: Shape, arrays: Arrays) -> Matrix:
        s, vt = self.directions(measurement)
        return Matrix(vt[s > 0], shape)  # rows of zeros would add pure noise to y, which changes DPS

    def baseline(self, operator: Matrix, y: Tensor, sigma_y: float) -> Tensor:
        return ridge(operator, y, 0)

    def data_range(self, truth: Tensor) -> None:
        return None


class CT(Modality):
    geometry = ("sampled", "angles")
    baseline_name = "fbp"

    def operator(self, measurement: CTMeasurement, shape: Shape, arrays: Arrays) -> ParallelBeam:
        own = "sampled" in arrays
        return ParallelBeam(
            shape[-1], arrays["angles"][arrays["sampled"]].tolist() if own else measurement.views
        )

    def baseline(self, operator: ParallelBeam, y: Tensor, sigma_y: float) -> Tensor:
        return operator.fbp(y)


class MRI(Modality):
    channels, offset, scale = 2, 0.0, 1.0
    noise_share = math.sqrt(0.5)
    geometry = ("sampled", "coil_maps")
    shares_operator = False
    baseline_name = "zero_filled"

    def operator(self, measurement: MRIMeasurement, shape: Shape, arrays: Arrays) -> MultiCoil:
        own = "sampled" in arrays
        mask = (
            torch.from_numpy(arrays["sampled"]) if own else column_mask(shape[-1], measurement.acceleration)
        )
        return MultiCoil(torch.from_numpy(arrays["coil_maps"]), mask)

    def baseline(self, operator: MultiCoil, y: Tensor, sigma_y: float) -> Tensor:
        return operator.adjoint(y)

    def recorded(self, measurement: MRIMeasurement, operator: MultiCoil, arrays: Arrays) -> Tensor | None:
        if measurement.kspace == "simulated":
            return None
        return operator.undersample(torch.from_numpy(arrays["kspace"])).double()

    def view(self, images: Tensor) -> Tensor:
        return torch.hypot(*images.split(1, dim=-3))

    def data_range(self, truth: Tensor) -> float:
        return float(truth.max())


class Scatter(Modality):
    noise_share = math.sqrt(0.5)
    geometry = ("sampled", "angles")

    def operator(self, measurement: ScatterMeasurement, shape: Shape, arrays: Arrays) -> Born:
        receivers = (
            arrays["angles"][arrays["sampled"]].tolist() if "sampled" in arrays else measurement.receivers
        )
        return Born(shape[-1], receivers, measurement.transmitters)


class Custom(Modality):
    """A user's operator, on pictures in [0, 1] or in the units and the view of the modality `like`."""

    def __init__(self, operator: Operator, like: Modality | None = None) -> None:
        self._operator, self._like = operator, like
        if like:
            self.offset, self.scale = like.offset, like.scale

    def operator(self, measurement: Any, shape: Shape, arrays: Arrays) -> Operator:
        own = "sampled" in arrays
        return rows_of(self._operator, torch.from_numpy(arrays["sampled"])) if own else self._operator

    def view(self, images: Tensor) -> Tensor:
        return self._like.view(images) if self._like else images

    def data_range(self, truth: Tensor) -> float | None:
        return self._like.data_range(truth) if self._like else 1.0


MODALITIES: dict[str, Modality] = {"toy": Toy(), "ct": CT(), "mri": MRI(), "scatter": Scatter()}
