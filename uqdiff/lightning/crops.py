"""Cut the crops that a patch network trains on, from images that are mirrored, zoomed and turned."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from uqdiff.domains import Domain

CHOICES = 9  # the random numbers that decide one crop
_RARER = 12  # a crop of twice the side is chosen this many times less often, so it has a third of the pixels
_WARPED_SHARE = 0.8  # the others keep their pixels as they were acquired, since interpolation smooths noise
_ZOOMS, _MOST_STRETCH, _MOST_TURN = (0.72, 1.35), 1.15, math.radians(20)
_OVERHANG = 0.05  # how far a crop may reach past the image's edge, as a share of the image's side


class Crops(NamedTuple):
    """Crops of one size."""

    rows: Tensor  # [B], the numbers of the images that they were cut from
    images: Tensor  # [B, C, h, w]
    doublings: int  # how many times the side of the smallest crops was doubled
    weight: float  # their pixels, over those of an average crop


def cut_crops(
    images: Tensor, smallest: int, choices: Tensor, domain: Domain, augment: bool
) -> Iterator[Crops]:
    """Cut one crop from each of `images` [B, C, H, W], in the data's units, and yield them by size.

    `choices` [B, CHOICES] holds uniform random numbers, so that a crop depends on nothing but its own row.
    It is on the CPU, so that choosing the sizes never waits for a GPU.
    """
    height, width = images.shape[2:]
    most_doublings = max(math.ceil(math.log2(max(height, width) / smallest)), 0)
    shapes = [(min(smallest * 2**n, height), min(smallest * 2**n, width)) for n in range(most_doublings + 1)]
    chances = torch.tensor([_RARER**-n for n in range(len(shapes))], dtype=torch.float32)
    chances /= chances.sum()
    average = float(chances @ torch.tensor([float(math.prod(shape)) for shape in shapes]))
    sizes = torch.bucketize(choices[:, 0].contiguous(), chances.cumsum(0)[:-1].to(choices))
    for doublings in sizes.unique().tolist():
        rows, shape = (sizes == doublings).nonzero().flatten(), shapes[doublings]
        own, chosen = (values.to(images.device, non_blocking=True) for values in (choices[rows], rows))
        y = _window(height, shape[0], own[:, 1], augment)[:, :, None]
        x = _window(width, shape[1], own[:, 2], augment)[:, None, :]
        if augment:
            x, y = _warped(x, y, own[:, 3:8])
        grid = torch.stack(torch.broadcast_tensors(2 * x / width, 2 * y / height), dim=-1)
        crops = grid_sample(images[chosen], grid, "bicubic", "border", align_corners=False)
        if augment:
            crops = domain.with_other_contrast(crops, own[:, 8])
        yield Crops(rows, crops, doublings, math.prod(shape) / average)


def _window(whole: int, side: int, choices: Tensor, may_overhang: bool) -> Tensor:
    """Return the positions [B, side] of a crop's pixels along one axis, in pixels from the image's centre."""
    overhang = may_overhang * _OVERHANG * whole
    first = (choices * (whole - side + 2 * overhang) - overhang).round()
    return first[:, None] + torch.arange(side, device=choices.device) - (whole - 1) / 2


def _warped(x: Tensor, y: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
    """Return where the points (x, y) lay before the image was mirrored, zoomed, stretched and turned."""
    mirror, warp, zoom, stretch, turn = choices[..., None, None].unbind(1)
    is_warped = warp < _WARPED_SHARE
    zoom = (_ZOOMS[0] * (_ZOOMS[1] / _ZOOMS[0]) ** zoom) ** is_warped
    stretch = _MOST_STRETCH ** (is_warped * (2 * stretch - 1))
    turn = is_warped * (2 * turn - 1) * _MOST_TURN
    x, y = torch.where(mirror < 0.5, x, -x) / (zoom * stretch), y * stretch / zoom
    return x * turn.cos() - y * turn.sin(), x * turn.sin() + y * turn.cos()
