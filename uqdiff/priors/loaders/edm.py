"""EDM's and InverseBench's state dicts: a `DhariwalUNet` or a `SongUNet`, in any preconditioning."""

import math
import re
from typing import Any

import numpy as np
from torch import Tensor, nn

from uqdiff.priors.base import Model
from uqdiff.priors.loaders.adm import Dialect, State, build_unet, under
from uqdiff.priors.loaders.diffusers import DiffusersModel
from uqdiff.support.checkpoint_settings import Assumed
from uqdiff.support.errors import BadFileError, imported

FIRST_KEY = "map_layer0.weight"
_VP_RISE, _VP_START, _STEPS = 19.9, 0.1, 1000  # the beta_d, beta_min and M of EDM's table 1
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


def usual(state: State, beside: State) -> dict[str, Any]:
    """Return the settings that these weights take, with their usual values.

    iDDPM's show their noise levels.
    """
    heads = {"head_channels": 64} if "out_conv.weight" in state else {}
    return heads | (
        {"preconditioning": "iddpm"} if "u" in beside else {"preconditioning": "edm", "sigma_data": 0.5}
    )


def model_of(state: State, beside: State, size: int | None, assumed: Assumed) -> Model:
    """The names of the blocks tell the image size, so `size` is not needed."""
    if "map_label.weight" in state:
        raise BadFileError("it is conditioned on a class")
    state = {key: values for key, values in state.items() if not key.startswith("map_augment")}
    sides = sorted({int(side) for key in state for side in re.findall(r"^enc\.(\d+)x", key)}, reverse=True)
    names = [f"{side}x{side}" for side in sides]
    count = sum(bool(re.fullmatch(rf"enc\.{names[0]}_block\d+\.conv0\.weight", key)) for key in state)
    if "out_conv.weight" not in state:
        song = _SongUNet(state, sides, count, assumed.sigma_data or 0.5)
        return song if assumed.preconditioning == "edm" else _Preconditioned(song, assumed, beside)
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
    unet = build_unet(state, blocks, _DIALECT, sides[0], assumed)
    model = DiffusersModel(unet, {"_class_name": "EDM", "sigma_data": assumed.sigma_data})
    return model if assumed.preconditioning == "edm" else _Preconditioned(model, assumed, beside)


class _Preconditioned(Model):
    """The bare network of `inner`, in the preconditioning VP, VE or iDDPM (Karras et al., 2022, table 1)."""

    def __init__(self, inner: "DiffusersModel | _SongUNet", assumed: Assumed, beside: State) -> None:
        super().__init__(inner.shape, None)
        self.inner, self._kind = inner, assumed.preconditioning
        if self._kind == "iddpm" and "u" not in beside:
            raise BadFileError("it has no table of noise levels, `u`, as iDDPM's weights have")
        self._levels = beside["u"].numpy() if self._kind == "iddpm" else np.zeros(0)

    @property
    def features(self) -> int:
        return self.inner.features

    def forward(self, x: Tensor, sigma: float) -> Tensor:
        c_in, c_out = (sigma**2 + 1) ** -0.5, -sigma
        if self._kind == "ve":
            c_in, c_out, c_noise = 1, sigma, math.log(sigma / 2)
        elif self._kind == "vp":
            time = (math.sqrt(_VP_START**2 + 2 * _VP_RISE * math.log1p(sigma**2)) - _VP_START) / _VP_RISE
            c_noise = (_STEPS - 1) * time
        else:
            c_noise = len(self._levels) - 2 - int(abs(self._levels - sigma).argmin())
        inner, inputs = self.inner, (c_in * x, x.new_full((len(x),), c_noise))
        output: Tensor = (
            inner.network.forward_unet(*inputs)
            if isinstance(inner, _SongUNet)
            else inner.unet(*inputs).sample
        )
        return x + c_out * output[:, : x.shape[1]]  # any further channels are a learned variance


class _SongUNet(Model):
    """DDPM++ and NCSN++, whose resampling and skips diffusers cannot match, on DeepInverse's network."""

    def __init__(self, state: State, sides: list[int], count: int, sigma_data: float) -> None:
        width, channels, *_ = state[f"enc.{sides[0]}x{sides[0]}_conv.weight"].shape
        super().__init__((channels, sides[0], sides[0]), None)
        first = {side: under(state, f"enc.{side}x{side}_block0.") for side in sides}
        self.network: Any = imported("deepinv.models", "EDM's SongUNet", "deepinv").NCSNpp(
            model_type="ncsn" if "map_noise.freqs" in state else "ddpm",
            img_resolution=sides[0],
            in_channels=channels,
            out_channels=len(state.get(f"dec.{sides[0]}x{sides[0]}_aux_conv.bias", range(channels))),
            augment_dim=0,
            model_channels=width,
            channel_mult=[len(block["conv0.weight"]) // width for block in first.values()],
            channel_mult_emb=len(state[FIRST_KEY]) // width,
            num_blocks=count,
            attn_resolutions=[side for side, block in first.items() if "qkv.weight" in block],
            pretrained=None,
            pixel_std=sigma_data,
        )
        self.network.load_state_dict(state)
        self._width = width
        for module in self.network.modules():  # DeepInverse always takes 32 groups
            if isinstance(module, nn.GroupNorm):
                module.num_groups = _DIALECT.groups(module.num_channels)

    @property
    def features(self) -> int:
        return 4 * int(self._width)

    def forward(self, x: Tensor, sigma: float) -> Tensor:
        denoised: Tensor = self.network(x, sigma)
        return denoised
