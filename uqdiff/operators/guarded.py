"""Let a user's subclass of `Operator` work on any device and in any precision, as the built-in ones do."""

from torch import Tensor

from uqdiff.operators.base import LinearOperator, Operator, Spectral
from uqdiff.support.errors import UqdiffError
from uqdiff.support.portable import Portable, real_images
from uqdiff.support.user_code import is_ours


def guarded(operator: Operator) -> Operator:
    """Return a built-in operator as it is, and wrap any other."""
    if is_ours(operator):
        return operator
    return _GuardedLinear(operator) if isinstance(operator, LinearOperator) else _Guarded(operator)


class _Guarded(Operator):
    def __init__(self, operator: Operator) -> None:
        self._operator, self._forward = operator, Portable(operator.forward, "The operator")
        self.shape, self.complex_values = tuple(operator.shape), operator.complex_values
        self.baseline_name = operator.baseline_name

    def forward(self, x: Tensor) -> Tensor:
        y = self._forward(x)
        if y.is_complex() or y.ndim != 2 or len(y) != len(x):
            raise UqdiffError(
                f"An Operator's forward must return real values [B, m], not {y.dtype} {list(y.shape)}. "
                "uqdiff.operators.from_function takes any shape, and complex values."
            )
        return y.to(x.dtype)

    def baseline(self, y: Tensor, sigma_y: float) -> Tensor | None:
        return self._operator.baseline(y, sigma_y)

    @property
    def why_not_spectral(self) -> str | None:
        return self._operator.why_not_spectral

    def _factorise(self) -> Spectral:
        return self._operator.spectral


class _GuardedLinear(_Guarded, LinearOperator):
    def __init__(self, operator: LinearOperator) -> None:
        super().__init__(operator)
        self._adjoint = Portable(operator.adjoint, "The operator's adjoint")
        self._has_own_baseline = type(operator).baseline is not LinearOperator.baseline

    def adjoint(self, y: Tensor) -> Tensor:
        return real_images(self._adjoint(y), (len(y), *self.shape), "The operator's adjoint").to(y.dtype)

    def baseline(self, y: Tensor, sigma_y: float) -> Tensor:
        if not self._has_own_baseline:
            return LinearOperator.baseline(self, y, sigma_y)
        return Portable(lambda y: self._operator.baseline(y, sigma_y), "The baseline")(y).to(y.dtype)
