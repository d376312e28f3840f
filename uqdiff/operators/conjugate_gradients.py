"""Conjugate gradients on a batch of images or of measurements."""

from collections.abc import Callable

import torch
from torch import Tensor

ITERATIONS = 200
_TOLERANCE = 1e-6
_CHECK_EVERY = 10  # on a GPU, each look at the residuals waits for the device

LinearMap = Callable[[Tensor], Tensor]


def conjugate_gradients(
    apply: LinearMap,
    b: Tensor,
    precondition: LinearMap = lambda residual: residual,
    iterations: int = ITERATIONS,
    tolerance: float = _TOLERANCE,
) -> Tensor:
    """Solve M w = b, where `apply` multiplies by M, and `precondition` by about its inverse.

    A row stops changing once its residual has fallen by `tolerance`, so none influences another.
    """

    def dot(left: Tensor, right: Tensor) -> Tensor:
        return (left * right).sum(tuple(range(1, b.ndim)), keepdim=True)

    w, residual, p = torch.zeros_like(b), b, precondition(b)
    energy = dot(b, p)
    enough = tolerance**2 * energy
    for done in range(1, iterations + 1):
        product = apply(p)
        step = torch.where(energy <= enough, 0, energy / dot(p, product))
        w, residual = w + step * p, residual - step * product
        direction = precondition(residual)
        previous, energy = energy, dot(residual, direction)
        if (b.is_cpu or (done % _CHECK_EVERY == 0 and not b.is_meta)) and not (energy > enough).any():
            break
        p = direction + torch.where(previous <= enough, 0, energy / previous) * p
    return w
