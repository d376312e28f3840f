"""A running mean and variance."""

import torch
from torch import Tensor


class Moments:
    """The mean and the variance over the first axis of batches, merged as Chan, Golub and LeVeque do."""

    def __init__(self) -> None:
        self.count = 0
        self.mean = self._squares = torch.zeros((), dtype=torch.float64)

    def update(self, batch: Tensor) -> None:
        mean, total = batch.mean(0), self.count + len(batch)
        shift = mean - self.mean
        self._squares = (
            self._squares + (batch - mean).square().sum(0) + shift**2 * self.count * len(batch) / total
        )
        self.mean, self.count = self.mean + shift * len(batch) / total, total

    @property
    def variance(self) -> Tensor:
        """The unbiased variance, which divides by count - 1."""
        return self._squares / (self.count - 1)
