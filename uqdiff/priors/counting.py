"""The denoiser that a solver gets."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor

from uqdiff.priors.base import Denoiser, KnownModel, Model
from uqdiff.support.errors import UqdiffError


class CountingDenoiser:
    """Counts the images that pass through a model, forward and backward."""

    def __init__(self, model: Model, precision: str) -> None:
        self.model, self._low_precision = model, precision == "bf16"
        self.calls = self.backward_passes = 0
        self.limit = 2**31  # the most images in one pass; the particles of one draw may be more
        self.on_call: Callable[[int], object] | None = None

    def __call__(self, x: Tensor, sigma: float) -> Tensor:
        self.calls += len(x)
        if self.on_call:
            self.on_call(len(x))
        # Autocast lowers only the network's products. Its preconditioning stays in float32.
        with torch.autocast(x.device.type, torch.bfloat16) if self._low_precision else nullcontext():
            if len(x) <= self.limit:
                denoised: Tensor = self.model(x.float(), float(sigma))
            else:
                denoised = torch.cat([self.model(part, float(sigma)) for part in x.float().split(self.limit)])
        if denoised.requires_grad:
            denoised.register_hook(self._count_backward)
        elif x.requires_grad and torch.is_grad_enabled():
            raise UqdiffError(
                "The solver needs gradients, and the denoiser gives none. Remove its torch.no_grad()."
            )
        return denoised.to(x.dtype)

    def _count_backward(self, gradient: Tensor) -> None:
        self.backward_passes += len(gradient)


def is_exact(denoiser: Denoiser) -> bool:
    """Tell whether a solver's denoiser is a built-in prior's, whose score is right at every noise level."""
    model = getattr(denoiser, "model", denoiser)
    return isinstance(model, KnownModel) and model.is_exact
