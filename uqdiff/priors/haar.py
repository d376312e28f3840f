"""The orthonormal Haar wavelet transform of square images.

Coefficients keep the images' shape. The coarsest block, of at most 4 x 4, lies in the top left corner.
"""

import math
from functools import cache

import torch
from torch import Tensor

from uqdiff.support.devices import Constant

COARSEST = 4


def to_haar(x: Tensor) -> Tensor:
    """Transform images [..., S, S]."""
    if (side := x.shape[-1]) <= COARSEST:
        return x
    step, half = _step(side).like(x), _half(side)
    c = step @ x @ step.T
    return _with_corner(c, to_haar(c[..., :half, :half]))


def from_haar(c: Tensor) -> Tensor:
    """Undo `to_haar`. This is also its transpose."""
    if (side := c.shape[-1]) <= COARSEST:
        return c
    step, half = _step(side).like(c), _half(side)
    return step.T @ _with_corner(c, from_haar(c[..., :half, :half])) @ step


def haar_levels(side: int) -> Tensor:
    """Return each coefficient's level [S, S]. Details that are 2^l pixels wide have level l."""
    levels = torch.zeros(side, side, dtype=torch.long)
    while side > COARSEST:
        side = _half(side)
        levels[:side, :side] += 1
    return levels


def _half(side: int) -> int:
    return math.ceil(side / 2)


def _with_corner(c: Tensor, corner: Tensor) -> Tensor:
    c = c.clone()
    c[..., : corner.shape[-2], : corner.shape[-1]] = corner
    return c


@cache
def _step(side: int) -> Constant:
    """Return the matrix that gives the sums of pairs, then their differences. An odd last value stays."""
    with torch.inference_mode(False):
        identity = torch.eye(side, dtype=torch.float64)
        first, second, odd = identity[: side - 1 : 2], identity[1::2], identity[side - side % 2 :]
        return Constant(torch.cat([(first + second) / math.sqrt(2), odd, (first - second) / math.sqrt(2)]))
