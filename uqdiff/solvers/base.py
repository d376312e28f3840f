"""What a solver is, and what it sees."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from uqdiff.operators.base import LinearOperator, Operator
from uqdiff.priors.base import Denoiser, Shape
from uqdiff.rng import Rng

Steps = Annotated[int, Field(ge=1, le=100_000)]


class Family(StrEnum):
    """The paper's Table 1."""

    POSTERIOR = "posterior-targeting"
    HEURISTIC = "heuristic"
    MAP = "MAP-like"


@dataclass(frozen=True)
class Problem:
    """y = A(x) + sigma_y * noise, in the prior's units. `y` is [B, m], one row per draw."""

    operator: Operator
    y: Tensor
    sigma_y: float
    diagnostics: dict[str, Tensor] = field(default_factory=dict)  # a solver may add one value per row

    @property
    def shape(self) -> Shape:
        return self.operator.shape

    @property
    def operator_norm(self) -> float:
        assert isinstance(self.operator, LinearOperator), "relative settings need a linear operator"
        return self.operator.norm

    @cached_property
    def s(self) -> Tensor:
        """The singular values [k], in float64 on the device of `y`."""
        return self.operator.spectral.s.to(self.y.device)

    @cached_property
    def ybar(self) -> Tensor:
        """U^T y / s, [B, k]: the measurement of each singular coordinate, with noise sigma_y / s."""
        return self.operator.spectral.ut(self.y) / self.s.to(self.y)

    def misfit_gradient(self, x: Tensor) -> Tensor:
        """The gradient of |y - A(x)|², row by row."""
        if isinstance(self.operator, LinearOperator):
            return 2 * self.operator.adjoint(self.operator.forward(x) - self.y)
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            return torch.autograd.grad((self.y - self.operator.forward(x)).square().sum(), x)[0]


class Solver(ABC):
    """A frozen dataclass of hyperparameters. No row of a batch may influence another."""

    title: ClassVar[str]
    family: ClassVar[Family]
    needs_spectral: ClassVar[bool] = False
    revision: ClassVar[int] = 1  # raise it when the draws change, so that no run mixes two algorithms

    @abstractmethod
    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        """One draw per stream of `rng`, shaped (rows, *problem.shape)."""

    @abstractmethod
    def calls(self, problem: Problem) -> int:
        """The denoiser calls that one draw takes."""

    @property
    def width(self) -> int:
        """How many images of one draw pass through the denoiser at once."""
        return 1

    def objection(self, problem: Problem) -> str | None:
        """Why this solver cannot run on `problem`, if it cannot. Asked before any work."""
        if self.needs_spectral and (reason := problem.operator.why_not_spectral):
            return f"it needs the operator's singular values, but {reason}"
        return None
