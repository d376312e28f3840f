"""EDM's and InverseBench's state dicts: a `DhariwalUNet` or a `SongUNet` in EDM preconditioning."""

import re
from typing import Any

from torch import Tensor

from uqdiff.priors.base import Model
from uqdiff.priors.loaders.adm import Dialect, State, build_unet, under
from uqdiff.priors.loaders.diffusers import DiffusersModel
from uqdiff.support.errors import imported

FIRST_KEY = "map_layer0.weight"
SIGMA_DATA = 0.5  # weights do not tell this; both projects train with it
_DIALECT = Dialect(
    layers={
        "time_embedding.linear_1": "map_layer0",
        "time_embedding.linear_2": "map_layer1",
        "conv_in": "conv_in",
        "conv_norm_out": "out_norm",
        "conv_out": "out_conv",
    },
    resnet={
        "norm1": "norm0",
        "conv1": "conv0",
        "time_emb_proj": "affine",
        "norm2": "norm1",
        "conv2": "conv1",
        "conv_shortcut": "skip",
    },
    attention={"group_norm": "norm2", "qkv": "qkv", "to_out.0": "proj"},
    split_qkv=lambda heads: heads.unflatten(1, (-1, 3)).movedim(2, 0),
    groups=lambda channels: min(32, channels // 4),
)


def model_of(state: State, size: int | None) -> Model:
    """The names of the blocks tell the image size, so `size` is not needed."""
    if "map_label.weight" in state:
        raise ValueError("it is conditioned on a class")
    state = {key: values for key, values in state.items() if not key.startswith("map_augment")}
    sides = sorted({int(side) for key in state for side in re.findall(r"^enc\.(\d+)x", key)}, reverse=True)
    names = [f"{side}x{side}" for side in sides]
    count = sum(bool(re.fullmatch(rf"enc\.{names[0]}_block\d+\.conv0\.weight", key)) for key in state)
    if "out_conv.weight" not in state:
        return _SongUNet(state, sides, count)
    blocks = {"mid_block.resnets.0": f"dec.{names[-1]}_in0", "mid_block.resnets.1": f"dec.{names[-1]}_in1"}
    for level, name in enumerate(names):
        down, up = f"down_blocks.{level}", f"up_blocks.{len(names) - 1 - level}"
        blocks |= {f"{down}.resnets.{n}": f"enc.{name}_block{n}" for n in range(count)}
        blocks |= {f"{up}.resnets.{n}": f"dec.{name}_block{n}" for n in range(count + 1)}
        if level:
            blocks[f"down_blocks.{level - 1}.downsamplers.0"] = f"enc.{name}_down"
            blocks[f"{up}.upsamplers.0"] = f"dec.{names[level - 1]}_up"
    attending = {ours: theirs for ours, theirs in blocks.items() if f"{theirs}.qkv.weight" in state}
    blocks |= {ours.replace("resnets", "attentions"): theirs for ours, theirs in attending.items()}
    state = {key.replace(f"enc.{names[0]}_conv.", "conv_in."): values for key, values in state.items()}
    unet = build_unet(state, blocks, _DIALECT, sides[0])
    return DiffusersModel(unet, {"_class_name": "EDM", "sigma_data": SIGMA_DATA})


class _SongUNet(Model):
    """DDPM++ and NCSN++, whose resampling and skips diffusers cannot match, on DeepInverse's network."""

    def __init__(self, state: State, sides: list[int], count: int) -> None:
        width, channels, *_ = state[f"enc.{sides[0]}x{sides[0]}_conv.weight"].shape
        super().__init__((channels, sides[0], sides[0]), None)
        first = {side: under(state, f"enc.{side}x{side}_block0.") for side in sides}
        self.network: Any = imported("deepinv.models", "EDM's SongUNet", "deepinv").NCSNpp(
            model_type="ncsn" if "map_noise.freqs" in state else "ddpm",
            img_resolution=sides[0],
            in_channels=channels,
            out_channels=channels,
            augment_dim=0,
            model_channels=width,
            channel_mult=[len(block["conv0.weight"]) // width for block in first.values()],
            channel_mult_emb=len(state[FIRST_KEY]) // width,
            num_blocks=count,
            attn_resolutions=[side for side, block in first.items() if "qkv.weight" in block],
            pretrained=None,
            pixel_std=SIGMA_DATA,
        )
        self.network.load_state_dict(state)
        self._width = width

    @property
    def features(self) -> int:
        return 4 * int(self._width)

    def forward(self, x: Tensor, sigma: float) -> Tensor:
        denoised: Tensor = self.network(x, sigma)
        return denoised
