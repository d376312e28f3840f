"""A prior with several modes: a Gaussian background, and small discs that are each present or absent."""

import math
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from uqdiff.priors.mixture import Mixture, MixtureConfig
from uqdiff.support.settings import Positive, settings


@settings
class LesionConfig:
    """Lengths and places are shares of the image's side. The rest is in the prior's units."""

    contrast: Positive
    # Each centre is a row and a column.
    centres: tuple[tuple[float, float], ...] = ((0.4, 0.3), (0.6, 0.28), (0.42, 0.68), (0.6, 0.72))
    radius: Positive = 1 / 32
    chance: Positive = 0.25  # that a lesion is present
    grain: Positive = 0.02  # the deviation of the background's white noise
    texture: Positive = 0.15  # the deviation of its smooth part, at the lowest frequency
    cut_off: Positive = 12.8  # the index in the DCT at which that has halved


@dataclass(frozen=True)
class LesionReader:
    """Reads the lesions off images x = mu + L b + e, where e has the precision matrix P."""

    filters: Tensor  # [J, n], the rows of L^T P
    offsets: Tensor  # [J], L^T P mu
    gram: Tensor  # [J, J], L^T P L
    log_weights: Tensor  # [2^J], the prior's, in the order of `patterns`

    def probabilities(self, x: Tensor) -> Tensor:
        """Return p(b_j = 1 | x) [B, J] for images [B, C, H, W]."""
        return self.pattern_probabilities(x) @ patterns(len(self.gram)).to(x)

    def pattern_probabilities(self, x: Tensor) -> Tensor:
        """Return p(b | x) [B, 2^J], in the order of `patterns`."""
        b = patterns(len(self.gram)).to(x)
        log_weights = self.log_weights + self._responses(x) @ b.T - ((b @ self.gram) * b).sum(1) / 2
        return log_weights.softmax(1)

    def amplitudes(self, x: Tensor) -> Tensor:
        """Estimate b [B, J] by least squares, as if it could be any number."""
        amplitudes: Tensor = torch.linalg.solve(self.gram, self._responses(x).T).T
        return amplitudes

    def in_units(self, offset: float, scale: float) -> "LesionReader":
        """Return the reader of the images offset + scale * x."""
        offsets = self.offsets + self.filters.sum(1) * offset / scale
        return LesionReader(self.filters / scale, offsets, self.gram, self.log_weights)

    def _responses(self, x: Tensor) -> Tensor:
        return x.flatten(1) @ self.filters.T - self.offsets


def patterns(count: int) -> Tensor:
    """List every way [2^count, count] in which lesions can be absent (0) or present (1)."""
    return torch.tensor(list(product((0.0, 1.0), repeat=count)), dtype=torch.float64)


class Lesions(Mixture):
    """A mixture of 2^J components that share one covariance, one for each pattern of J lesions.

    Their background is the commonest mean of `background`, with a texture. A smooth texture hides a lesion
    in a few projections, and leaves it plain in the image.
    """

    kind = "lesions"
    discs: Tensor  # [J, n], the rows of L^T in the DCT basis
    present: Tensor  # [2^J, J]

    def __init__(self, background: Mixture, lesions: LesionConfig) -> None:
        present = patterns(len(lesions.centres)).float()
        super().__init__(background.shape, MixtureConfig(components=len(present), rank=1))
        discs = torch.stack([_disc(self.shape[-1], centre, lesions.radius) for centre in lesions.centres])
        self.register_buffer("discs", lesions.contrast * self.to_dct(discs[:, None]), persistent=False)
        self.register_buffer("present", present, persistent=False)
        self.log_weights[:] = present.sum(1) * math.log(lesions.chance / (1 - lesions.chance))
        self.means[:] = background.means[background.log_weights.argmax()] + present @ self.discs
        index = torch.arange(self.shape[-1]) / lesions.cut_off
        smooth = lesions.texture / (1 + index[:, None] ** 2 + index**2)
        self.residual[:] = (lesions.grain**2 + smooth**2).flatten()

    def forward(self, x: Tensor, sigma: float) -> Tensor:
        """With P = (R + sigma² I)^-1 and r = x - mu, D = x - sigma² P (r - L E[b])."""
        precision, r, b = 1 / (self.residual + sigma**2), self.to_dct(x) - self.means[0], self.present
        filters = self.discs * precision
        constant = self.log_weights - ((b @ filters @ self.discs.T) * b).sum(1) / 2
        expected = (constant + r @ filters.T @ b.T).softmax(1) @ b
        centre = expected @ self.discs
        return self.from_dct(self.means[0] + centre + self.residual * precision * (r - centre))

    def reader(self) -> LesionReader:
        """Return the reader of clean images in the prior's units, in float64 on the CPU."""
        discs, residual, mean, log_weights = (
            tensor.cpu().double() for tensor in (self.discs, self.residual, self.means[0], self.log_weights)
        )
        filters = discs / residual
        basis = self.basis.cpu().double()
        as_images = basis.T @ filters.view(-1, *self.shape) @ basis
        return LesionReader(as_images.flatten(1), filters @ mean, filters @ discs.T, log_weights)


def _disc(side: int, centre: tuple[float, float], radius: float) -> Tensor:
    """Return 1 in the pixels whose centres lie in the disc, which is centred on a pixel."""
    rows, columns = (torch.arange(side) - int(place * side) for place in centre)
    return (rows[:, None] ** 2 + columns**2 <= (radius * side) ** 2).float()
