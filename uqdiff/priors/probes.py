"""Find out what a denoiser from elsewhere can do, and notice one that is no denoiser."""

import logging

import torch
from torch import Tensor

from uqdiff.priors.base import Model
from uqdiff.priors.memory import is_out_of_memory

log = logging.getLogger(__name__)

_SIGMA, _STEP = 0.5, 0.05
_HUGE_SIGMAS = (50.0, 500.0)


def why_no_gradient(model: Model) -> str | None:
    """Say why no gradient passes through `model`, or return None if one does."""
    with torch.inference_mode(False), torch.enable_grad():
        x, direction = _SIGMA * _noise(model, 0), _noise(model, 1)
        try:
            denoised = model(x.requires_grad_(), _SIGMA)
            if not denoised.requires_grad:
                return "the denoiser gives none, as under torch.no_grad()"
            (gradient,) = torch.autograd.grad(denoised, x, direction)
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):  # sampling deals with that
                return None
            return f"asking the denoiser for one fails ({str(error).splitlines()[0]})"
    with torch.no_grad():
        change = (model(x + _STEP * direction, _SIGMA) - model(x - _STEP * direction, _SIGMA)) / (2 * _STEP)
    by_autograd, by_difference = _slope(gradient, direction), _slope(change, direction)
    if abs(by_autograd - by_difference) > 0.1 + 0.25 * abs(by_difference):
        log.warning(
            "The denoiser's gradient gives a slope of %.2f where its values give %.2f. If a part of it runs "
            "under torch.no_grad(), solvers that need gradients go wrong.",
            *(by_autograd, by_difference),
        )
    return None


@torch.no_grad()
def warn_unless_denoiser(model: Model, name: str) -> None:
    """Under overwhelming noise a denoiser ignores its input. A predictor of the noise or score does not."""
    noise = _noise(model, 0)
    try:
        slopes = [_slope(model(sigma * noise, sigma), noise) for sigma in _HUGE_SIGMAS]
    except Exception:  # the user's code, which may refuse levels that no solver asks for
        return
    if all(0.5 < slope < 1.5 for slope in slopes):
        log.warning("%s seems to predict the noise. A denoiser returns x - sigma * noise.", name)
    elif all(0.5 < -sigma * slope < 1.5 for sigma, slope in zip(_HUGE_SIGMAS, slopes, strict=True)):
        log.warning("%s seems to return the score. A denoiser returns x + sigma² * score.", name)


def _noise(model: Model, seed: int) -> Tensor:
    noise = torch.randn(2, *model.shape, generator=torch.Generator().manual_seed(seed))
    return noise.to(model.device)


def _slope(output: Tensor, direction: Tensor) -> float:
    return float((output.detach() * direction).sum() / direction.square().sum())
