"""guided-diffusion's state dicts, such as DPS's: a UNet that predicts the noise, in 1,000 steps."""

from dataclasses import replace
from itertools import count, takewhile
from typing import Any

from torch import Tensor

from uqdiff.priors.base import Model
from uqdiff.priors.loaders.adm import Dialect, State, build_unet, under
from uqdiff.priors.loaders.diffusers import DiffusersModel
from uqdiff.support.checkpoint_settings import Assumed
from uqdiff.support.errors import BadFileError

FIRST_KEY = "time_embed.0.weight"
USUAL_SIZE = 256
_SCHEDULE = {"beta_schedule": "linear", "beta_start": 1e-4, "beta_end": 0.02, "num_train_timesteps": 1000}
_DIALECT = Dialect(
    layers={
        "time_embedding.linear_1": "time_embed.0",
        "time_embedding.linear_2": "time_embed.2",
        "conv_in": "input_blocks.0.0",
        "conv_norm_out": "out.0",
        "conv_out": "out.2",
    },
    resnet={
        "norm1": "in_layers.0",
        "conv1": "in_layers.2",
        "time_emb_proj": "emb_layers.1",
        "norm2": "out_layers.0",
        "conv2": "out_layers.3",
        "conv_shortcut": "skip_connection",
    },
    attention={"group_norm": "norm", "qkv": "qkv", "to_out.0": "proj_out"},
    split_qkv=lambda heads: heads.unflatten(1, (3, -1)).movedim(1, 0),
    groups=lambda channels: 32,
)


def usual(state: State, beside: State) -> dict[str, Any]:
    """Return the settings that this family takes, with the values of its released unconditional models."""
    return {"head_channels": 64, "attention_order": "legacy", "schedule": "linear"}


def model_of(state: State, beside: State, size: int | None, assumed: Assumed) -> Model:
    """The weights do not tell the image size."""
    if "label_emb.weight" in state:
        raise BadFileError("it is conditioned on a class")
    if any(key.endswith(".op.weight") for key in state):
        raise BadFileError("it was trained without resblock_updown")
    stages = [*takewhile(bool, (under(state, f"output_blocks.{n}.") for n in count()))]
    # A level of the decoder ends with a second residual block, which doubles the size.
    ends = [
        n for n, stage in enumerate(stages) if {"1.in_layers.0.weight", "2.in_layers.0.weight"} & {*stage}
    ]
    levels, each = len(ends) + 1, ends[0] + 1
    blocks = {
        f"mid_block.{ours}": f"middle_block.{n}"
        for n, ours in enumerate(("resnets.0", "attentions.0", "resnets.1"))
    }
    for number in range(levels * each):
        level, place = divmod(number, each)
        down, up = f"input_blocks.{number + 1}", f"output_blocks.{number}"
        pairs = [(f"up_blocks.{level}", up), *[(f"down_blocks.{level}", down)] * (place < each - 1)]
        for ours, theirs in pairs:
            blocks[f"{ours}.resnets.{place}"] = f"{theirs}.0"
            if f"{theirs}.1.qkv.weight" in state:
                blocks[f"{ours}.attentions.{place}"] = f"{theirs}.1"
        if number in ends:
            blocks[f"down_blocks.{level}.downsamplers.0"] = f"{down}.0"
            blocks[f"up_blocks.{level}.upsamplers.0"] = f"{up}.{2 if f'{up}.1.qkv.weight' in state else 1}"
    if (size := size or USUAL_SIZE) % 2 ** (levels - 1):
        raise BadFileError(f"its size must be a multiple of {2 ** (levels - 1)}, not {size}")
    dialect = _DIALECT if assumed.attention_order == "legacy" else replace(_DIALECT, split_qkv=_in_new_order)
    schedule = _SCHEDULE | ({"beta_schedule": "squaredcos_cap_v2"} if assumed.schedule == "cosine" else {})
    return DiffusersModel(build_unet(state, blocks, dialect, size, assumed), schedule)


def _in_new_order(values: Tensor) -> Tensor:
    """All queries come first, then all keys, and then all values."""
    return values.reshape(3, len(values), -1, *values.shape[2:])
