"""A prior of independent, heavy-tailed wavelet coefficients, whose denoiser is exact.

Coefficient i of the Haar transform is sum_k pi_ik N(mu_i, s_k²), over one ladder of scales s_k. It is a test
problem for solvers, and not a good model of images.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from uqdiff.domains import Shape
from uqdiff.priors.base import KnownModel
from uqdiff.priors.haar import from_haar, haar_levels, to_haar
from uqdiff.rng import Purpose, Rng, stream
from uqdiff.support.settings import NonNegative, Positive, settings

_EM_STEPS = 30
_EM_VALUES = 2**24  # in memory at a time
_SHRINKAGE = 0.15  # of each coefficient's weights, towards those of its level
_LEAST_WEIGHT = 1e-12


@settings
class SparseConfig:
    """The ladder of scales of a `Sparse` prior, and how it is fitted.

    Args:
        scales: The number of scales.
        smallest: The first scale: a standard deviation, in the prior's units.
        ratio: The factor from each scale to the next.
        grain: The deviation of white noise that is added to the images before the fit. Images without any,
            such as phantoms, give a prior whose reference takes several times longer to converge.
    """

    scales: Annotated[int, Field(ge=2, le=32)] = 10
    smallest: Positive = 0.005
    ratio: Annotated[float, Field(gt=1, le=10)] = 2.2
    grain: NonNegative = 0.0


class Sparse(KnownModel):
    """Heavy-tailed Haar coefficients. `fit_sparse` makes one from images.

    Args:
        shape: The [C, H, W] of its square images.
        config: Its ladder of scales.
    """

    kind = "sparse"
    config: SparseConfig
    log_weights: Tensor  # [scales, n], with n = C * H * W
    means: Tensor  # [n]
    scales: Tensor

    def __init__(self, shape: Shape, config: SparseConfig) -> None:
        super().__init__(shape, config)
        n = torch.Size(shape).numel()
        self.register_buffer("log_weights", torch.zeros(config.scales, n).log_softmax(0))
        self.register_buffer("means", torch.zeros(n))
        scales = config.smallest * config.ratio ** torch.arange(config.scales)
        self.register_buffer("scales", scales, persistent=False)

    @property
    def features(self) -> int:
        return self.shape[0] * self.config.scales

    def centred(self, x: Tensor) -> Tensor:
        """Return the coefficients of images, less their means, as [B, n]."""
        return to_haar(x).flatten(1) - self.means.to(x)

    def images(self, centred: Tensor) -> Tensor:
        """Undo `centred`."""
        return from_haar((centred + self.means.to(centred)).view(-1, *self.shape))

    def responsibilities(self, centred: Tensor, sigma: float = 0) -> Tensor:
        """Return the probability [B, scales, n] of each scale, given coefficients with noise `sigma`."""
        variances = self.scales.to(centred)[:, None] ** 2 + sigma**2
        constant = self.log_weights.to(centred) - variances.log() / 2
        return torch.addcmul(constant, centred.square()[:, None], -0.5 / variances).softmax(1)

    def forward(self, x: Tensor, sigma: float) -> Tensor:
        """The transform keeps white noise white, so each coefficient is denoised alone."""
        centred, variances = self.centred(x), self.scales.to(x)[:, None] ** 2
        gain = (self.responsibilities(centred, sigma) * (variances / (variances + sigma**2))).sum(1)
        return self.images(gain * centred)

    def sample(self, rng: Rng) -> Tensor:
        uniform, normal = rng.uniform(self.means.shape), rng.normal(self.means.shape)
        rungs = pick_scales(self.log_weights.to(uniform).exp()[None], uniform)
        return self.images(self.scales.to(normal)[rungs] * normal)


def pick_scales(weights: Tensor, uniform: Tensor) -> Tensor:
    """Choose indices [B, n] of scales with probabilities `weights` [B, scales, n], by `uniform` [B, n]."""
    return (weights[:, :-1].cumsum(1) < uniform[:, None]).sum(1)


def fit_sparse(training: Tensor, config: SparseConfig, seed: int = 0) -> Sparse:
    """Fit a `Sparse` prior by expectation-maximisation.

    Args:
        training: Square images [N, C, H, W], in the prior's units. Of every eight, seven are mirrored or
            shifted by a pixel, so that an edge is not tied to one coefficient.
        config: The ladder of scales.
        seed: The seed of the grain.
    """
    model = Sparse(tuple(training.shape[1:]), config)
    varied = torch.cat([_varied(training.float(), variant) for variant in range(8)])
    varied += config.grain * torch.from_numpy(stream(seed, Purpose.FIT).standard_normal(varied.shape, "f4"))
    levels = haar_levels(model.shape[-1]).expand(model.shape).flatten()
    model.means[:] = model.centred(varied).mean(0) * (levels == levels.max())
    pieces = model.centred(varied).split(max(_EM_VALUES // model.log_weights.numel(), 1))
    for _ in range(_EM_STEPS):
        weights = torch.stack([model.responsibilities(piece).sum(0) for piece in pieces]).sum(0) / len(varied)
        model.log_weights[:] = weights.clamp(min=_LEAST_WEIGHT).log()
    for level in levels.unique():
        own = weights[:, levels == level]
        weights[:, levels == level] = own.lerp(own.mean(1, keepdim=True), _SHRINKAGE)
    model.log_weights[:] = weights.clamp(min=_LEAST_WEIGHT).log().log_softmax(0)
    return model


def _varied(images: Tensor, variant: int) -> Tensor:
    """Take every eighth image, or all of a small set. The bits of `variant` mirror and shift them."""
    chosen = images if len(images) <= 256 else images[variant::8]
    mirrored = chosen.flip(-1) if variant & 1 else chosen
    return mirrored.roll((variant >> 1 & 1, variant >> 2), (-2, -1))
