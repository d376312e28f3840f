"""Noise models: how a measurement scatters around A(x)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from uqdiff.rng import Rng
from uqdiff.support.arrays import numbers
from uqdiff.support.errors import UqdiffError

__all__ = ["Gaussian", "Noise"]


class Noise(ABC):
    """A noise model. Solvers assume white Gaussian noise, so each model says how to make its noise so."""

    @property
    @abstractmethod
    def level(self) -> float:
        """The number that a run stores of this model, and from which its acquisition makes it again."""

    @abstractmethod
    def sample(self, clean: Tensor, rng: Rng) -> Tensor:
        """Return noisy measurements [B, m] of `clean` = A(x) [B, m], with a stream of `rng` for each."""

    @abstractmethod
    def log_prob(self, y: Tensor, clean: Tensor) -> Tensor:
        """Return log p(y | x) [B] of measurements `y` [B, m] or [m], given `clean` = A(x) [B, m]."""

    @abstractmethod
    def whitening(self, y: Tensor) -> Callable[[Tensor], Tensor]:
        """Return a linear map of measurements [B, m] after which the noise in `y` [m] is about N(0, I)."""


@dataclass(frozen=True)
class Gaussian(Noise):
    """Independent Gaussian noise on every real value of a measurement.

    Args:
        sigma: Its standard deviation, in the measurement's units. For complex values it is that of the real
            part, and of the imaginary part. 0 means no noise.
    """

    sigma: float

    def __post_init__(self) -> None:
        sigma = numbers(self.sigma, "The noise's sigma")
        if sigma.size != 1 or sigma.item() < 0:
            raise UqdiffError(f"The noise's sigma must be one number that is not negative, not {self.sigma}.")
        object.__setattr__(self, "sigma", sigma.item())

    @property
    def level(self) -> float:
        return self.sigma

    def sample(self, clean: Tensor, rng: Rng) -> Tensor:
        return clean + self.sigma * rng.normal(clean.shape[1:]).to(clean)

    def log_prob(self, y: Tensor, clean: Tensor) -> Tensor:
        white = self.whitening(y)(y - clean)
        return -(white.square() + math.log(2 * math.pi * self.sigma**2)).sum(-1) / 2

    def whitening(self, y: Tensor) -> Callable[[Tensor], Tensor]:
        if not self.sigma:
            raise UqdiffError("Noise with sigma = 0 has no density and cannot be whitened.")
        return lambda values: values / self.sigma
