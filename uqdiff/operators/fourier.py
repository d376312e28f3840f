"""The magnitudes of an image's Fourier transform, and the symmetries that they cannot tell apart."""

import torch
from torch import Tensor

from uqdiff.domains import Shape, image_shape
from uqdiff.operators.base import Operator

_MOST_LOST = 1e-4  # of an image's energy may leave the frame in a shift that counts as a symmetry


class FourierMagnitude(Operator):
    """Phase retrieval: |F x| of each channel, after padding with zeros. F is the orthonormal transform.

    A measurement is the flattened [C, oversampling * H, oversampling * W], with the frequency 0 first.

    Args:
        shape: The images' [C, H, W].
        oversampling: The side of the padded image, as a multiple of the image's.
    """

    def __init__(self, shape: Shape, oversampling: float = 2.0) -> None:
        self.shape = image_shape(shape)
        self._padded = [round(oversampling * side) for side in self.shape[1:]]

    def forward(self, x: Tensor) -> Tensor:
        return torch.as_tensor(torch.fft.fft2(x, self._padded, norm="ortho").abs().flatten(1))

    @property
    def why_not_spectral(self) -> str:
        return "it is not linear"


def aligned(draws: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """Move each of `draws` [K, C, H, W] as near to `reference` as it gets without a change of its magnitudes.

    It may be rotated by 180 degrees, and shifted if that moves only black out of the frame. Returns the
    draws, and which of them [K] were rotated.
    """
    size = [2 * side for side in reference.shape[1:]]

    def overlaps(images: Tensor, other: Tensor) -> Tensor:
        """Return the inner product [K, shifts] of `other` with each shift of each image."""
        spectrum = torch.fft.rfft2(images, size).conj() * torch.fft.rfft2(other, size)
        return torch.as_tensor(torch.fft.irfft2(spectrum.sum(1), size)).flatten(1)

    both, reference = torch.cat([draws, draws.flip(2, 3)]).double(), reference.double()
    kept = overlaps(both**2, torch.ones_like(reference))
    is_symmetry = kept >= (1 - _MOST_LOST) * kept[:, :1]
    best, shifts = overlaps(both, reference).where(is_symmetry, -torch.inf).max(1)
    is_rotated = best[len(draws) :] > best[: len(draws)]
    chosen = torch.arange(len(draws)) + len(draws) * is_rotated
    padded = torch.nn.functional.pad(both, (0, size[1] // 2, 0, size[0] // 2))
    moved = [padded[k].roll(divmod(int(shifts[k]), size[1]), (1, 2)) for k in chosen]
    return torch.stack(moved)[..., : size[0] // 2, : size[1] // 2].to(draws), is_rotated
