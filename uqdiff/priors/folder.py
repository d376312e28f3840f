"""A prior on disk: `prior.json` and `weights.safetensors`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from uqdiff import __version__
from uqdiff.errors import UqdiffError
from uqdiff.files import atomic, digest, read_versioned, write_json
from uqdiff.priors.base import Model
from uqdiff.priors.mixture import Mixture, MixtureConfig
from uqdiff.priors.toy import MLPConfig, NoiseMLP
from uqdiff.priors.unet import EDMUNet, UNetConfig
from uqdiff.settings import build, plain

FORMAT = 1
INFO, WEIGHTS = "prior.json", "weights.safetensors"
MODELS: dict[str, tuple[type[Model], type[Any]]] = {
    "unet": (EDMUNet, UNetConfig),
    "mixture": (Mixture, MixtureConfig),
    "mlp": (NoiseMLP, MLPConfig),
}


@dataclass(frozen=True)
class Prior:
    """A denoiser with its provenance."""

    model: Model
    modality: str
    data: dict[str, Any]  # how its images were prepared; evaluation prepares the truths alike
    patients: dict[str, list[str]]  # "training" and "validation"
    synthetic: bool
    source: str = ""  # for people
    hash: str = ""  # for deciding whether two runs had the same prior

    @property
    def kind(self) -> str:
        return next((kind for kind, (cls, _) in MODELS.items() if isinstance(self.model, cls)), "external")


def save_prior(prior: Prior, folder: Path, training: dict[str, Any]) -> None:
    """Write `prior`, with `training` as the record of how it was made."""
    state = {name: tensor.cpu().contiguous() for name, tensor in prior.model.state_dict().items()}
    weights = safetensors.torch.save(state)
    with atomic(folder / WEIGHTS) as temporary:
        temporary.write_bytes(weights)
    info = {
        "format": FORMAT,
        "uqdiff": __version__,
        "modality": prior.modality,
        "model": prior.kind,
        "shape": prior.model.shape,
        "config": plain(prior.model.config),
        "weights": digest(weights),
        "data": prior.data,
        "synthetic": prior.synthetic,
        "training": training,
        "patients": prior.patients,
    }
    write_json(folder / INFO, info)


def load_prior(folder: Path, modality: str | None) -> Prior:
    """The prior in `folder`, which must be for `modality` unless that is None."""
    if not (folder / INFO).is_file():
        if (folder / "checkpoint.ckpt").exists():
            raise UqdiffError(f"Training in {folder} has not finished. Run its command again to resume it.")
        raise UqdiffError(f"{folder} holds no {INFO}. Give --prior a folder that train.py wrote.")
    info = read_versioned(folder / INFO, FORMAT)
    try:
        if modality not in (None, info["modality"]):
            raise UqdiffError(
                f"The prior in {folder} is for {info['modality']}, but this task needs one for {modality}. "
                f"Train one with: python train.py --task {modality}"
            )
        weights = (folder / WEIGHTS).read_bytes()
        if digest(weights) != info["weights"]:
            raise ValueError(f"{WEIGHTS} is not the file that {INFO} describes")
        cls, config = MODELS[info["model"]]
        model = cls(tuple(info["shape"]), build(config, info["config"], "config."))
        model.load_state_dict(safetensors.torch.load(weights))
        model.eval().requires_grad_(False)
        identity = digest(info["weights"], info["config"], info["data"])
        return Prior(
            model, info["modality"], info["data"], info["patients"], info["synthetic"], str(folder), identity
        )
    except (FileNotFoundError, KeyError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        reason = f"no entry {error}" if isinstance(error, KeyError) else str(error).splitlines()[0]
        raise UqdiffError(f"The prior in {folder} is damaged: {reason}. Copy or train it again.") from None
