"""PSNR, SSIM and RMSE of each image in [B, C, H, W] against one truth [C, H, W]."""

from torch import Tensor
from torchmetrics.functional.image import peak_signal_noise_ratio, structural_similarity_index_measure

SSIM_WINDOW = 11


def rmse(images: Tensor, truth: Tensor) -> Tensor:
    return (images - truth).square().flatten(1).mean(1).sqrt()


def psnr(images: Tensor, truth: Tensor, data_range: float) -> Tensor:
    """The images are clipped to [0, data_range] first. Any shape will do after the batch axis."""
    clipped = images.clamp(0, data_range).flatten(1)
    target = truth.flatten().expand_as(clipped)
    return peak_signal_noise_ratio(clipped, target, data_range, reduction="none", dim=1).view(-1)


def ssim(images: Tensor, truth: Tensor, data_range: float) -> Tensor:
    """The images are clipped first. Only the Gaussian windows (sigma 1.5) that lie wholly inside count."""
    # A float64 convolution would unfold the images to 600 times their size.
    clipped, truth = (images / data_range).clamp(0, 1).float(), (truth / data_range).float()
    _, local = structural_similarity_index_measure(
        clipped, truth.expand_as(clipped), data_range=1.0, return_full_image=True
    )
    border = SSIM_WINDOW // 2
    return local[..., border:-border, border:-border].to(images).flatten(1).mean(1)
