"""The paper's two toy experiments."""

from typing import Literal

import numpy as np
import scipy.fft
import torch
from torch import Tensor

from uqdiff.domains import Shape
from uqdiff.observation import Geometry, Observation
from uqdiff.operators.base import Operator
from uqdiff.operators.matrix import Matrix
from uqdiff.support.settings import NonNegative, settings
from uqdiff.tasks.base import Acquisition


@settings
class ToyAcquisition(Acquisition):
    """Linear measurements of the toy's 16 values. It also takes the arguments of `Acquisition`.

    Args:
        noise: The standard deviation of each measured value.
        operator: "identity" measures all of them, and "dct" the 8 even directions of their cosine transform.
    """

    noise: NonNegative
    operator: Literal["identity", "dct"]

    def directions(self) -> tuple[Tensor, Tensor]:
        if self.operator == "identity":
            return torch.ones(16).double(), torch.eye(16).double()
        basis = scipy.fft.dct(np.eye(16), axis=0, norm="ortho")
        return torch.tensor([1.0, 0.0] * 8).double(), torch.from_numpy(basis)

    def make_operator(self, shape: Shape, geometry: Geometry) -> Matrix:
        s, basis = self.directions()
        return Matrix(basis[s > 0], shape)  # rows of zeros would add pure noise to y, which changes DPS

    def baseline(self, observation: Observation) -> Tensor | None:
        return observation.operator.baseline(observation.y[None], sigma_y=0)

    def baseline_name(self, operator: Operator) -> str:
        return "pseudo_inverse"
