"""Put the weights of Dhariwal and Nichol's UNet, which EDM and guided-diffusion use, into diffusers' own."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from uqdiff.support.checkpoint_settings import Assumed
from uqdiff.support.errors import BadFileError

State = Mapping[str, Tensor]


@dataclass(frozen=True)
class Dialect:
    """What one family calls the layers, as a mapping from diffusers' names."""

    layers: Mapping[str, str]  # outside the blocks
    resnet: Mapping[str, str]
    attention: Mapping[str, str]  # "group_norm", "to_out.0", and "qkv" for the three projections together
    split_qkv: Callable[[Tensor], Tensor]  # from [heads, 3 * width, ...] to [3, heads, width, ...]
    groups: Callable[[int], int]  # of a normalisation of so many channels


def under(state: State, prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): values for key, values in state.items() if key.startswith(prefix)}


def build_unet(state: State, blocks: Mapping[str, str], dialect: Dialect, size: int, assumed: Assumed) -> Any:
    """`blocks` gives the prefix in `state` of each of diffusers' residual and attention blocks."""
    from diffusers.models.attention_processor import Attention
    from diffusers.models.embeddings import TimestepEmbedding, Timesteps
    from diffusers.models.unets.unet_2d import UNet2DModel

    weights = dict(_renamed(state, blocks, dialect, assumed))
    levels = range(sum(name.startswith("down") and name.endswith("resnets.0") for name in blocks))
    attends = [f"down_blocks.{level}.attentions.0" in blocks for level in levels]
    embedded, embedding = weights["time_embedding.linear_1.weight"].shape
    with torch.device("meta"):
        unet: Any = UNet2DModel(
            sample_size=size,
            in_channels=weights["conv_in.weight"].shape[1],
            out_channels=len(weights["conv_out.weight"]),
            block_out_channels=tuple(len(weights[f"down_blocks.{n}.resnets.0.conv1.weight"]) for n in levels),
            layers_per_block=sum(name.startswith("down_blocks.0.resnets") for name in blocks),
            down_block_types=tuple(
                "AttnDownBlock2D" if yes else "ResnetDownsampleBlock2D" for yes in attends
            ),
            up_block_types=tuple(
                "AttnUpBlock2D" if yes else "ResnetUpsampleBlock2D" for yes in attends[::-1]
            ),
            downsample_type="resnet",
            upsample_type="resnet",
            resnet_time_scale_shift="scale_shift",
            time_embedding_dim=embedded,
            attention_head_dim=1,
            norm_num_groups=1,
            attn_norm_num_groups=1,
        )
        unet.time_proj, unet.time_embedding = (
            Timesteps(embedding, True, 0),
            TimestepEmbedding(embedding, embedded),
        )
    for module in unet.modules():
        if isinstance(module, nn.GroupNorm):
            module.num_groups = dialect.groups(module.num_channels)
        elif isinstance(module, Attention):
            module.heads = _heads(module.inner_dim, assumed)
            module.scale = (module.inner_dim // module.heads) ** -0.5
    given = sum(values.numel() for key, values in state.items() if key.endswith(("weight", "bias")))
    if given != sum(values.numel() for values in weights.values()):
        raise BadFileError("it has layers that this network lacks")
    unet.load_state_dict(weights, assign=True)
    return unet


def _heads(channels: int, assumed: Assumed) -> int:
    if channels % (assumed.heads or assumed.head_channels or 1):
        raise BadFileError(
            f"its attention has {channels} channels, which do not divide into such heads. Set prior.heads "
            "or prior.head_channels"
        )
    return assumed.heads or channels // (assumed.head_channels or channels)


def _renamed(
    state: State, blocks: Mapping[str, str], dialect: Dialect, assumed: Assumed
) -> Iterator[tuple[str, Tensor]]:
    layers = dict(dialect.layers)
    for block, prefix in blocks.items():
        names = dialect.attention if ".attentions." in block else dialect.resnet
        layers |= {f"{block}.{ours}": f"{prefix}.{theirs}" for ours, theirs in names.items()}
    for ours, theirs in layers.items():
        for kind in ("weight", "bias"):
            if (values := state.get(f"{theirs}.{kind}")) is None:
                continue  # most blocks have no shortcut; any other lack is noticed on loading
            if ".attentions." in ours and values.ndim > 2:  # convolutions of 1 x 1 are linear layers there
                values = values.flatten(1)
            if ours.endswith("qkv"):
                by_head = values.unflatten(0, (_heads(len(values) // 3, assumed), -1))
                parts = dialect.split_qkv(by_head).flatten(1, 2)
                for letter, part in zip("qkv", parts, strict=True):
                    yield f"{ours.removesuffix('qkv')}to_{letter}.{kind}", part.contiguous()
            else:
                yield f"{ours}.{kind}", values
