"""Find out what a denoiser from elsewhere can do, and notice one that is no denoiser."""

import logging

import torch
from torch import Tensor

from uqdiff.priors.base import Denoiser, Model
from uqdiff.priors.passes import is_out_of_memory

log = logging.getLogger(__name__)

_SIGMA, _STEP = 0.5, 0.05
_HUGE_SIGMAS = (50.0, 500.0)
_SIGMAS, _LEFT = (
    (0.1, 0.5, 2.0),
    (1.1, 0.95, 0.7),
)  # levels, and the share of the noise that may be left at each
_LEAST_VALUES = 64  # on fewer, chance would decide
_PREDICTS_NOISE = "seems to predict the noise. Wrap it in uqdiff.priors.from_noise."
_RETURNS_SCORE = "seems to return the score. Wrap it in uqdiff.priors.from_score."
_RANGE = (
    "does not denoise images in [-1, 1], and seems to take them in [0, {}]. Set prior.range to the two "
    "values of your data that it sees as -1 and 1."
)
_NO_DENOISER = (
    f"does not remove noise at each of the levels {_SIGMAS}. It may be untrained, take a time step in "
    "place of sigma, or predict v or a flow. uqdiff.priors has adapters for those."
)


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
def why_no_denoiser(model: Model) -> str | None:
    """Return sentences that follow the model's name, or None if it passes."""
    try:
        return _fault_at_high_noise(model) or _fault_in_denoising(model)
    except Exception:  # the user's code, which may refuse levels that no solver asks for
        return None


def _fault_at_high_noise(model: Model) -> str | None:
    """Under overwhelming noise a denoiser ignores its input. A predictor of the noise or score does not."""
    noise = _noise(model, 0)[:1]
    slopes = [_slope(model(sigma * noise, sigma), noise) for sigma in _HUGE_SIGMAS]
    if all(0.5 < slope < 1.5 for slope in slopes):
        return _PREDICTS_NOISE
    is_score = all(0.5 < -sigma * slope < 1.5 for sigma, slope in zip(_HUGE_SIGMAS, slopes, strict=True))
    return _RETURNS_SCORE if is_score else None


def _fault_in_denoising(model: Model) -> str | None:
    """Test it on a simple picture. If it fails, see whether it would pass when it is read in another way."""
    rows, columns = (torch.linspace(-1, 1, side) for side in model.shape[1:])
    picture = torch.where(rows[:, None].hypot(columns) < 0.6, 0.3 + 0.2 * columns, -0.7)
    picture = picture.expand(1, *model.shape).to(model.device)

    def removes_noise(denoise: Denoiser, clean: Tensor = picture) -> bool:
        noise = _noise(model, 1)[:1]
        errors = ((denoise(clean + sigma * noise, sigma) - clean).norm() / sigma for sigma in _SIGMAS)
        return all(error < share * noise.norm() for error, share in zip(errors, _LEFT, strict=True))

    if picture.numel() < _LEAST_VALUES or removes_noise(model):
        return None
    readings: dict[str, Denoiser] = {
        _PREDICTS_NOISE: lambda x, sigma: x - sigma * model(x, sigma),
        _RETURNS_SCORE: lambda x, sigma: x + sigma**2 * model(x, sigma),
        _RANGE.format(1): lambda x, sigma: 2 * model((x + 1) / 2, sigma / 2) - 1,
        _RANGE.format(255): lambda x, sigma: model(127.5 * (x + 1), 127.5 * sigma) / 127.5 - 1,
    }
    if found := next((text for text, denoise in readings.items() if removes_noise(denoise)), None):
        return found
    # A narrow prior may know only its own images.
    own = model(_SIGMAS[-1] * _noise(model, 2)[:1], _SIGMAS[-1])
    return None if removes_noise(model, own) else _NO_DENOISER


def _noise(model: Model, seed: int) -> Tensor:
    noise = torch.randn(2, *model.shape, generator=torch.Generator().manual_seed(seed))
    return noise.to(model.device)


def _slope(output: Tensor, direction: Tensor) -> float:
    return float((output.detach() * direction).sum() / direction.square().sum())
