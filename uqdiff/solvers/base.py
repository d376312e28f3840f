"""What a solver is, and what it sees."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from uqdiff.operators.base import LinearOperator, Operator
from uqdiff.priors.base import Denoiser, Shape
from uqdiff.priors.posterior import Posterior
from uqdiff.rng import Rng
from uqdiff.settings import plain

Steps = Annotated[int, Field(ge=1, le=100_000)]


class Family(StrEnum):
    """The paper's Table 1, and two kinds of row that it does not have."""

    POSTERIOR = "posterior-targeting"
    HEURISTIC = "heuristic"
    MAP = "MAP-like"
    EXACT = "exact"
    CUSTOM = "custom"


@dataclass(frozen=True)
class Problem:
    """y = A(x) + sigma_y * noise, in the prior's units. `y` is [B, m], one row per draw."""

    operator: Operator
    y: Tensor
    sigma_y: float
    posterior: Posterior | None = None  # under a mixture prior; for the exact sampler alone
    diagnostics: dict[str, Tensor] = field(default_factory=dict)  # a solver may add one value per row

    @property
    def shape(self) -> Shape:
        return self.operator.shape

    @property
    def operator_norm(self) -> float:
        """The largest singular value; for a non-linear operator, that of its derivative."""
        return self.operator.norm

    @cached_property
    def s(self) -> Tensor:
        """The singular values [k], in float64 on the device of `y`."""
        return self.operator.spectral.s.to(self.y.device, non_blocking=True)

    @cached_property
    def n(self) -> Tensor:
        """sigma_y / s, [k] in float64: the noise with which each singular coordinate is measured."""
        return self.sigma_y / self.s

    @cached_property
    def ybar(self) -> Tensor:
        """U^T y / s, [B, k]: the measured singular coordinates. In float32 a small s would swamp them."""
        return (self.operator.spectral.ut(self.y.double()) / self.s).to(self.y)

    def singular_normal(self, rng: Rng) -> Tensor:
        """Standard normal values [B, k] that turn with the singular vectors, whichever were chosen."""
        return self.operator.spectral.vt(rng.normal(self.shape))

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
    def calls(self, problem: Problem | None) -> int:
        """The denoiser calls that one draw takes; without a problem, at most."""

    @property
    def width(self) -> int:
        """How many images of one draw pass through the denoiser at once."""
        return 1

    @property
    def backward_passes(self) -> int:
        """How many times a call is followed back through the denoiser."""
        return 0

    def describe(self) -> dict[str, Any]:
        """What a run records of this solver."""
        about = {"title": self.title, "family": str(self.family), "revision": self.revision}
        return about | {"hyperparameters": plain(self)}

    def objection(self, problem: Problem) -> str | None:
        """Why this solver cannot run on `problem`, if it cannot. Asked before any work."""
        if self.needs_spectral and (reason := problem.operator.why_not_spectral):
            return f"it needs the operator's singular values, but {reason}"
        return None
