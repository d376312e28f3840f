"""The interface of a reference: the true posterior of a prior that has one."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from uqdiff.rng import Rng


@dataclass(frozen=True)
class Marginals:
    """The mean and the variances of one case's posterior."""

    mean: Tensor  # [C, H, W]
    variance: Tensor  # [C, H, W]
    observed: Tensor  # [k], the variance along each singular direction of the operator
    directions: Tensor | None = None  # [D], the variance along each direction that was asked for
    effective_draws: float = math.inf  # which sets their Monte Carlo error; a closed form has none


class Reference(ABC):
    """The posterior of one prior under one operator and noise level, in the prior's units."""

    @property
    @abstractmethod
    def why_unknown(self) -> str | None:
        """The reason why the posterior cannot be computed for this operator, or None if it can."""

    @abstractmethod
    def prepare(self) -> None:
        """Do the work that all draws share now, so that it does not count as the first draw's time."""

    @abstractmethod
    def sample(self, y: Tensor, rng: Rng) -> Tensor:
        """Return one draw [B, C, H, W] for each row of `y` [B, m]."""

    @abstractmethod
    def marginals(self, y: Tensor, directions: Tensor | None = None) -> Marginals:
        """Describe the posterior given `y` [m], also along the rows of `directions` [D, C * H * W]."""
