"""The means of square regions of several sizes, at every position. A reader takes such a mean of a lesion."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

SIDES = (2, 3, 5, 7, 10, 14)  # in pixels
_MOST_POSITIONS = 64  # along one axis; in a larger image the windows lie further apart
_CLIP = 1.5  # interquartile ranges, which is two standard deviations of a Gaussian


class Window(NamedTuple):
    side: int
    row: int  # of its top left pixel
    column: int

    def __str__(self) -> str:
        return f"the {self.side} x {self.side} px region at row {self.row}, column {self.column}"


def means_by_side(images: Tensor) -> dict[int, Tensor]:
    """Return the means [B, windows] of images [B, C, H, W], for each side of window that fits in them."""
    sums, means = pad(images.cumsum(2).cumsum(3), (1, 0, 1, 0)), {}
    step = _step(images.shape[1:])
    for side in _sides(images.shape[1:]):
        rows = (sums[:, :, side:] - sums[:, :, :-side])[:, :, ::step]
        means[side] = (rows[..., side:] - rows[..., :-side])[..., ::step].flatten(1) / side**2
    return means


def window_means(images: Tensor) -> Tensor:
    """Return the means [B, windows] of all windows, in the order of `windows_of`."""
    return torch.cat([*means_by_side(images).values()], dim=1)


@cache
def windows_of(shape: tuple[int, ...]) -> list[Window]:
    """List the windows of an image [C, H, W]."""
    (channels, height, width), step = shape, _step(shape)
    return [
        Window(side, row, column)
        for side in _sides(shape)
        for _ in range(channels)
        for row in range(0, height - side + 1, step)
        for column in range(0, width - side + 1, step)
    ]


def clipped(means: Tensor, median: Tensor, quartile_range: Tensor) -> Tensor:
    """Standardise and clip window means. Without that, one rare lesion would decide their variance."""
    return ((means - median) / quartile_range).clamp(-_CLIP, _CLIP)


def _sides(shape: tuple[int, ...]) -> list[int]:
    return [side for side in SIDES if 2 * side <= min(shape[1:])] or [1]


def _step(shape: tuple[int, ...]) -> int:
    return math.ceil(max(shape[1:]) / _MOST_POSITIONS)
