"""Samplers that are wrong on purpose. Each makes its draws from three sets of reference draws."""

from collections.abc import Callable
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
}
