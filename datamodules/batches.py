"""Training batches as a function of the step, so that a resumed run sees the same images."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from uqdiff.rng import Purpose, stream


@dataclass(frozen=True)
class StepBatches:
    """Step s takes the next `batch` of `items`, which are reshuffled after every pass over them."""

    items: int
    batch: int
    steps: int
    seed: int

    def at(self, step: int) -> list[int]:
        places = (divmod(i, self.items) for i in range(step * self.batch, (step + 1) * self.batch))
        return [int(_order(self.items, self.seed, epoch)[i]) for epoch, i in places]

    def remaining(self, first_step: int, rank: int, world_size: int) -> Iterator[list[int]]:
        """One process's share of each batch: rows rank, rank + world_size, ..."""
        return (self.at(step)[rank::world_size] for step in range(first_step, self.steps))


@lru_cache(maxsize=2)
def _order(items: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return stream(seed, Purpose.SHUFFLE, epoch).permutation(items)
