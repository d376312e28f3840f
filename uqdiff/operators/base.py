"""The operator interface: differentiable, then linear, then spectral."""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor

from uqdiff.priors.base import Shape

_POWER_ITERATIONS = 60
_STEP = 0.01  # of a finite difference


class Constant:
    """A tensor that follows the device and precision of whatever it is applied to."""

    def __init__(self, value: Tensor) -> None:
        self.value = value
        self._copies: dict[tuple[torch.device, torch.dtype], Tensor] = {}

    def like(self, x: Tensor) -> Tensor:
        return self._copy(x.device, x.dtype)

    def on(self, x: Tensor) -> Tensor:
        """On the device of `x`, in its own type: for indices."""
        return self._copy(x.device, self.value.dtype)

    def _copy(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        if (device, dtype) not in self._copies:
            self._copies[device, dtype] = self.value.to(device, dtype)
        return self._copies[device, dtype]


class Spectral(ABC):
    """A = U diag(s) V^T over the k directions with s > 0. The null part of x is x - v(vt(x))."""

    s: Tensor  # [k], float64, on the CPU

    @abstractmethod
    def vt(self, x: Tensor) -> Tensor:
        """V^T x: [B, C, H, W] to [B, k]."""

    @abstractmethod
    def v(self, coordinates: Tensor) -> Tensor:
        """V c: [B, k] to [B, C, H, W]."""

    @abstractmethod
    def ut(self, y: Tensor) -> Tensor:
        """U^T y: [B, m] to [B, k]."""

    def vt_each(self, *batches: Tensor) -> tuple[Tensor, ...]:
        """`vt` of batches of one size, in one pass over the vectors."""
        return self.vt(torch.cat(batches)).chunk(len(batches))


class Operator(ABC):
    """Any differentiable forward model. Operators are immutable."""

    shape: Shape  # of one image

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor: ...

    @property
    def why_not_spectral(self) -> str | None:
        """The reason that there is no spectral form, or None if there is one."""
        return "the operator has no singular value decomposition"

    @cached_property
    def spectral(self) -> Spectral:
        assert self.why_not_spectral is None, self.why_not_spectral
        return self._factorise()

    def _factorise(self) -> Spectral:
        raise NotImplementedError

    @cached_property
    def norm(self) -> float:
        """The largest singular value of the derivative at a random image, by power iteration."""
        at = x = torch.rand(1, *self.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
        for _ in range(_POWER_ITERATIONS):
            x = self._gram(at, x / x.norm())
        return float(x.norm().sqrt())

    def _gram(self, at: Tensor, x: Tensor) -> Tensor:
        """J^T J x, for the derivative J at `at`."""
        change = (self.forward(at + _STEP * x) - self.forward(at - _STEP * x)) / (2 * _STEP)
        product: Tensor = torch.autograd.functional.vjp(self.forward, at, change)[1]
        return product


class LinearOperator(Operator):
    @abstractmethod
    def adjoint(self, y: Tensor) -> Tensor:
        """The exact transpose of `forward`."""

    def _gram(self, at: Tensor, x: Tensor) -> Tensor:
        return self.adjoint(self.forward(x))


class Scaled(LinearOperator):
    """`factor` times a linear operator."""

    def __init__(self, operator: LinearOperator, factor: float) -> None:
        self.operator, self.factor, self.shape = operator, factor, operator.shape

    def forward(self, x: Tensor) -> Tensor:
        return self.factor * self.operator.forward(x)

    def adjoint(self, y: Tensor) -> Tensor:
        return self.factor * self.operator.adjoint(y)

    @property
    def why_not_spectral(self) -> str | None:
        return self.operator.why_not_spectral

    def _factorise(self) -> Spectral:
        return _ScaledSpectral(self.operator.spectral, self.factor)


class _ScaledSpectral(Spectral):
    def __init__(self, inner: Spectral, factor: float) -> None:
        self._inner, self.s = inner, factor * inner.s

    def vt(self, x: Tensor) -> Tensor:
        return self._inner.vt(x)

    def v(self, coordinates: Tensor) -> Tensor:
        return self._inner.v(coordinates)

    def ut(self, y: Tensor) -> Tensor:
        return self._inner.ut(y)
