"""The denoiser interface."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from uqdiff.domains import Shape

# Maps noisy images [B, C, H, W] and their common noise level to estimates of the clean ones.
Denoiser = Callable[[Tensor, float], Tensor]


class Model(nn.Module):
    """A denoiser that can be saved: `type(model)(shape, config)` builds it again, without its weights."""

    kind = "external"  # its name in `--model` and in stored files

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__()
        self.shape, self.config = tuple(shape), config

    @property
    def features(self) -> int:
        """The values per pixel in the widest tensor of a pass."""
        return self.shape[0]

    def footprint(self, backward: bool) -> int:
        """Estimate the bytes that one image takes in a pass. The factors were measured on the small UNet."""
        return 4 * self.features * math.prod(self.shape[1:]) * (80 if backward else 20)


class Network(Model):
    """A model that is trained. Its `forward` also takes one noise level per row, as a tensor [B]."""

    def loss_weight(self, sigma: Tensor) -> Tensor:
        """Return the factor on the squared error of D at each noise level."""
        raise NotImplementedError
