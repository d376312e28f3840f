"""A prior from any callable denoiser."""

from collections.abc import Callable

from torch import Tensor

from uqdiff.domains import Shape, image_shape
from uqdiff.priors.base import Model
from uqdiff.support.errors import UqdiffError
from uqdiff.support.portable import Portable, real_images


class FunctionModel(Model):
    """A user's `denoiser(x, sigma)`, which gets sigma as a tensor [B]."""

    def __init__(self, shape: Shape, denoiser: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(shape, None)
        self.denoiser = denoiser  # as a submodule, a network follows this model from device to device
        self._call = Portable(denoiser, "The denoiser")

    def forward(self, x: Tensor, sigma: float) -> Tensor:
        denoised = self._call(x, x.new_full((len(x),), sigma))
        return real_images(denoised, tuple(x.shape), "The denoiser").to(x.dtype)


def as_model(denoiser: Callable[[Tensor, Tensor], Tensor], shape: Shape) -> Model:
    """Wrap a callable, unless it is one of this package's models already."""
    if not callable(denoiser):
        raise UqdiffError(f"The prior {denoiser!r} cannot be called. Load it with uqdiff.load_prior.")
    return (denoiser if isinstance(denoiser, Model) else FunctionModel(image_shape(shape), denoiser)).eval()
