"""The denoiser interface."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

# Maps noisy images [B, C, H, W] and their common noise level to estimates of the clean ones.
Denoiser = Callable[[Tensor, float], Tensor]
Shape = tuple[int, ...]


class Model(nn.Module):
    """A denoiser that can be saved: `type(model)(shape, config)` builds it again, without its weights."""

    def __init__(self, shape: Shape, config: Any) -> None:
        super().__init__()
        self.shape, self.config = shape, config


class Network(Model):
    """A model that is trained. Its `forward` also takes one noise level per row, as a tensor [B]."""

    def loss_weight(self, sigma: Tensor) -> Tensor:
        """The factor on the squared error of D at each noise level."""
        raise NotImplementedError
