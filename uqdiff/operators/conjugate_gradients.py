"""Conjugate gradients on a batch of images."""

from collections.abc import Callable

import torch
from torch import Tensor

ITERATIONS = 200
_TOLERANCE = 1e-6


def conjugate_gradients(apply: Callable[[Tensor], Tensor], b: Tensor) -> Tensor:
    """Solve M w = b, where `apply` multiplies by M. Each row stops by itself, so none influences another."""

    def dot(left: Tensor, right: Tensor) -> Tensor:
        return (left * right).sum((1, 2, 3), keepdim=True)

    w, residual, p = torch.zeros_like(b), b, b
    energy = dot(b, b)
    enough = _TOLERANCE**2 * energy
    for _ in range(ITERATIONS):
        product = apply(p)
        step = torch.where(energy <= enough, 0, energy / dot(p, product))
        w, residual = w + step * p, residual - step * product
        previous, energy = energy, dot(residual, residual)
        p = residual + torch.where(previous <= enough, 0, energy / previous) * p
    return w
