"""A diffusers UNet in EDM preconditioning (Karras et al., "Elucidating the Design Space of
Diffusion-Based Generative Models", NeurIPS 2022, Table 1)."""

import torch
from torch import Tensor

from uqdiff.domains import Shape
from uqdiff.priors.base import Network
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import Count, CountOrZero, Positive, settings


@settings
class UNetConfig:
    """The size of an `EDMUNet`.

    Args:
        channels: The width at each resolution, finest first. Each further entry halves the resolution.
        blocks: The residual blocks at each resolution.
        groups: The groups of the group normalisation. Every width must be a multiple of it.
        attention_levels: How many of the coarsest resolutions have self-attention.
        sigma_data: The standard deviation of the training images, in the prior's units.
    """

    channels: tuple[Count, ...]
    blocks: Count = 1
    groups: Count = 8
    attention_levels: CountOrZero = 0
    sigma_data: Positive = 0.5

    def __post_init__(self) -> None:
        if not self.channels or any(width % self.groups or width % 2 for width in self.channels):
            raise ValueError(f"channels {self.channels} must be even multiples of groups = {self.groups}")


class EDMUNet(Network):
    """A diffusers UNet in EDM preconditioning. Untrained, it is the best linear denoiser for white images.

    Args:
        shape: The [C, H, W] of its square images.
        config: Its size.
    """

    kind = "unet"
    config: UNetConfig

    def __init__(self, shape: Shape, config: UNetConfig) -> None:
        from diffusers.models.unets.unet_2d import UNet2DModel  # seconds to import; mixtures do without

        super().__init__(shape, config)
        levels = len(config.channels)
        if shape[-1] % (factor := 2 ** (levels - 1)):
            raise UqdiffError(f"--size must be a multiple of {factor} for this network, not {shape[-1]}.")
        kinds = ["Attn" if levels - level <= config.attention_levels else "" for level in range(levels)]
        self.unet: torch.nn.Module = UNet2DModel(
            sample_size=shape[-1],
            in_channels=shape[0],
            out_channels=shape[0],
            block_out_channels=config.channels,
            layers_per_block=config.blocks,
            down_block_types=tuple(f"{kind}DownBlock2D" for kind in kinds),
            up_block_types=tuple(f"{kind}UpBlock2D" for kind in reversed(kinds)),
            norm_num_groups=config.groups,
            add_attention=config.attention_levels > 0,
            attention_head_dim=None,
        )
        for parameter in self.unet.get_submodule("conv_out").parameters():
            torch.nn.init.zeros_(parameter)  # training starts from the best linear denoiser
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def features(self) -> int:
        return self.config.channels[0]

    def forward(self, x: Tensor, sigma: float | Tensor) -> Tensor:
        level = (sigma if isinstance(sigma, Tensor) else x.new_full((len(x),), sigma)).view(-1, 1, 1, 1)
        sigma_data = self.config.sigma_data
        c_in = (level**2 + sigma_data**2).rsqrt()
        c_skip, c_out = (sigma_data * c_in) ** 2, level * sigma_data * c_in
        c_noise = level.log().flatten() / 4
        output: Tensor = self.unet(c_in * x, c_noise).sample
        return (c_skip * x + c_out * output).contiguous()

    def loss_weight(self, sigma: Tensor) -> Tensor:
        return 1 / sigma**2 + 1 / self.config.sigma_data**2
