"""The stored output of several Markov chains, and the check that they have converged."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import new_hdf5, open_hdf5

MOST_R_HAT = 1.05  # which 99% of the pixels must stay below
LEAST_EFFECTIVE_DRAWS = 200


@dataclass(frozen=True)
class Chains:
    images: Tensor  # [draws, C, H, W], of all chains
    states: Tensor  # [draws, ...], what else a chain needs to go on from each
    r_hat: float
    effective_draws: float

    @classmethod
    def checked(cls, images: Tensor, states: Tensor) -> "Chains":
        """Take the `images` and `states` [draws, chains, ...] of chains that started far apart.

        The effective number of draws is that of the pixels' means. Their harmonic mean is what sets the
        Monte Carlo error of a mean over pixels.
        """
        from arviz_stats.base import array_stats  # it takes a second to import

        pixels = images.flatten(2).double().numpy()
        r_hat = array_stats.rhat(pixels, chain_axis=1, draw_axis=0, method="split")
        effective = array_stats.ess(pixels, chain_axis=1, draw_axis=0, method="mean")
        summaries = float(np.quantile(r_hat, 0.99)), float(1 / np.mean(1 / effective))
        return cls(images.flatten(0, 1), states.flatten(0, 1), *summaries)

    @property
    def converged(self) -> bool:
        return self.r_hat < MOST_R_HAT and self.effective_draws >= LEAST_EFFECTIVE_DRAWS

    def save(self, path: Path) -> None:
        with new_hdf5(path) as file:
            for name in ("images", "states"):
                file.create_dataset(name, data=getattr(self, name).numpy(), fletcher32=True)
            file.attrs.update(r_hat=self.r_hat, effective_draws=self.effective_draws)

    @classmethod
    def load(cls, path: Path) -> "Chains | None":
        """Return None if the file is missing or damaged."""
        with suppress(UqdiffError), open_hdf5(path) as file:
            images, states = (torch.from_numpy(file[name][()]) for name in ("images", "states"))
            return cls(images, states, float(file.attrs["r_hat"]), float(file.attrs["effective_draws"]))
        return None
