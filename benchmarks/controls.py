"""Samplers that are wrong on purpose. Each makes its draws from three sets of reference draws."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from uqdiff.metrics.target import Target


class Parts(NamedTuple):
    x1: Tensor
    x2: Tensor
    x3: Tensor
    target: Target

    @property
    def mean(self) -> Tensor:
        assert self.target.exact
        return self.target.exact.mean

    @property
    def deviation(self) -> Tensor:
        assert self.target.exact
        return self.target.exact.variance.sqrt()

    def scaled(self, factor: Tensor | float) -> Tensor:
        return self.mean + factor * (self.x1 - self.mean)

    def measured(self, x: Tensor) -> Tensor:
        assert self.target.spectral
        return self.target.spectral.v(self.target.spectral.vt(x))

    def by_draw(self, period: int, first: float, others: float) -> Tensor:
        """Scale every `period`-th draw by `first`, and the rest by `others`."""
        return self.scaled(
            torch.where(torch.arange(len(self.x1)) % period == 0, first, others).view(-1, 1, 1, 1)
        )


def spot(p: Parts) -> Tensor:
    mask, middle = torch.zeros_like(p.mean), p.mean.shape[-1] // 2
    mask[:, middle - 1 : middle + 2, middle - 1 : middle + 2] = 1
    return p.x1 + 5 * mask * p.deviation


def hidden_spot(p: Parts) -> Tensor:
    """The spot, without the part of it that the measurement would show."""
    return spot(p) - p.measured(spot(p) - p.x1)


def shuffled_null_space(p: Parts) -> Tensor:
    """Keep the mean, the measured part and the null space's total variance."""
    free = p.x1 - p.mean - p.measured(p.x1 - p.mean)
    shuffled = free.flatten(1)[:, torch.randperm(p.mean.numel())].view_as(free)
    shuffled = shuffled - p.measured(shuffled)
    return p.x1 - free + shuffled * float(free.norm() / shuffled.norm())


def region(p: Parts, rows: int, columns: int, factor: float = 1, shift: float = 0) -> Tensor:
    """Scale and shift the mean of a central region. The rest of the image follows as the posterior would."""
    top, left = ((side - size) // 2 for side, size in zip(p.mean.shape[1:], (rows, columns), strict=True))
    r = torch.cat([p.x1, p.x2, p.x3]) - p.mean
    means = r[..., top : top + rows, left : left + columns].mean((1, 2, 3), keepdim=True)
    change = (factor - 1) * means[: len(p.x1)] + shift * means.std()
    return p.x1 + change * (r * means).mean(0) / means.square().mean()


def invented_lesions(p: Parts, period: int) -> Tensor:
    """Give every `period`-th draw a 3 x 3 spot of 3 deviations at a random place, in the null space."""
    spots = torch.zeros_like(p.x1)
    for one in spots[::period]:
        row, column = torch.randint(p.mean.shape[-1] - 2, [2]).tolist()
        one[:, row : row + 3, column : column + 3] = 3 * p.deviation.square().mean().sqrt()
    return p.x1 + spots - p.measured(spots)


def rearranged_lesions(p: Parts, apart: Sequence[bool]) -> Tensor:
    """Move the lesions between the draws. One that is `apart` avoids the one before, and others follow it."""
    assert p.target.exact
    if not (reader := p.target.exact.reader):
        return p.x1
    draws = torch.cat([p.x1, p.x2, p.x3])
    present = reader.probabilities(draws).round()
    design = torch.cat([present, torch.ones_like(present[:, :1])], dim=1)
    effects: Tensor = (torch.linalg.pinv(design) @ draws.flatten(1))[:-1]  # of each lesion on the whole image
    own = present[: len(p.x1)]
    starts = (own.sum(0).roll(1) * torch.tensor([False, *apart])).cumsum(0).long().tolist()
    wanted = [column.sort(descending=True).values.roll(n) for column, n in zip(own.T, starts, strict=True)]
    return p.x1 + ((torch.stack(wanted, dim=1) - own) @ effects).view_as(p.x1)


def without_widest(p: Parts, count: int) -> Tensor:
    """Remove the variance along the first principal components of the other draws."""
    axes: Tensor = torch.linalg.svd((torch.cat([p.x2, p.x3]) - p.mean).flatten(1), full_matrices=False).Vh[
        :count
    ]
    return p.x1 - ((p.x1 - p.mean).flatten(1) @ axes.T @ axes).view_as(p.x1)


def stitched(p: Parts) -> Tensor:
    """Take the null space's left half from one draw, and its right half from another."""
    change = (p.x2 - p.x1) * (torch.arange(p.mean.shape[-1]) < p.mean.shape[-1] // 2)
    return p.x1 + change - p.measured(change)


CONTROLS: dict[str, Callable[[Parts], Tensor]] = {
    "reference draws": lambda p: p.x1,
    "right marginals, independent pixels": lambda p: p.mean + p.deviation * torch.randn_like(p.x1),
    "each pixel from one of two draws": lambda p: torch.where(torch.rand_like(p.x1) < 0.5, p.x1, p.x2),
    "a 3 x 3 spot off by 5 deviations": spot,
    "that spot, within the null space": hidden_spot,
    "every pixel off by 0.25 deviations": lambda p: p.x1 + 0.25 * p.deviation,
    "0.9 x1 + 0.1 x2, of 0.82 the variance": lambda p: 0.9 * p.x1 + 0.1 * p.x2,
    "1.1 x1 - 0.1 x2, of 1.22 the variance": lambda p: 1.1 * p.x1 - 0.1 * p.x2,
    "(2 x1 + 2 x2 - x3) / 3": lambda p: (2 * p.x1 + 2 * p.x2 - p.x3) / 3,
    "shuffled within the null space": shuffled_null_space,
    "no variance in measured directions": lambda p: p.x1 - p.measured(p.x1 - p.mean),
    "ten draws, repeated": lambda p: p.x1[torch.arange(len(p.x1)) % 10],
    "one draw and its mirror image": lambda p: p._replace(x1=p.x1[:1].expand_as(p.x1)).by_draw(2, 1, -1),
    "half too narrow, half too wide": lambda p: p.by_draw(2, 0.2**0.5, 1.8**0.5),
    "one case 1.5 times too wide": lambda p: p.scaled(1.5**0.5 if p.target.case.index == 0 else 1),
    "one draw in fifty 10 times too far": lambda p: p.by_draw(50, 10, 1),
    "a 5 x 5 region's mean has no variance": lambda p: region(p, 5, 5, factor=0),
    "a 5 x 5 region's mean is off by 1.25 deviations": lambda p: region(p, 5, 5, shift=1.25),
    "a 4 x 6 region's mean has no variance": lambda p: region(p, 4, 6, factor=0),
    "a 1 x 9 line's mean has no variance": lambda p: region(p, 1, 9, factor=0),
    "a 9 x 1 line's mean is off by 1.25 deviations": lambda p: region(p, 9, 1, shift=1.25),
    "a 14 x 14 region's mean has no variance": lambda p: region(p, 14, 14, factor=0),
    "one draw in five has an invented lesion": lambda p: invented_lesions(p, 5),
    "lesions follow each other": lambda p: rearranged_lesions(p, [False] * 3),
    "lesions exclude each other": lambda p: rearranged_lesions(p, [True] * 3),
    "two pairs of lesions exclude each other": lambda p: rearranged_lesions(p, [False, True, False]),
    "every skew is reversed": lambda p: p.scaled(-1),
    "every other draw is mirrored": lambda p: p.by_draw(2, -1, 1),
    "no variance in the widest direction": lambda p: without_widest(p, 1),
    "no variance in the three widest": lambda p: without_widest(p, 3),
    "halves from two draws": stitched,
}
