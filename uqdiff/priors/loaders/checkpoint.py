"""Load a single file of weights, of whichever family its names show."""

from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from uqdiff.domains import Domain, Shape
from uqdiff.priors.loaders import edm, guided
from uqdiff.priors.loaders.adm import State, under
from uqdiff.priors.prior import Origin, Prior
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest, require_small

FAMILIES = (edm, guided)
MAX_BYTES = 16 * 2**30
_HOLDERS = ("ema", "net", "state_dict", "model")  # the average of the weights comes first
_LATENT = ("first_stage_model.", "model.diffusion_model.", "cond_stage_model.")


def recognises(path: Path) -> bool:
    return path.is_file()


def load(path: Path, name: str, domain: Domain, shape: Shape | None = None) -> Prior:
    state = _read(path)
    if any(key.startswith(_LATENT) for key in state):
        raise UqdiffError(
            f"{name} is a latent diffusion model. Only models that work on pixels can be priors."
        )
    for family in FAMILIES:
        if prefixes := [
            key.removesuffix(family.FIRST_KEY) for key in state if key.endswith(family.FIRST_KEY)
        ]:
            own = under(state, min(prefixes, key=lambda prefix: "ema" not in prefix))
            break
    else:
        raise UqdiffError(
            f"{name} holds no weights of EDM, InverseBench or guided-diffusion. Build its network in Python, "
            "and give --prior a denoiser, such as one of uqdiff.priors.from_noise."
        )
    try:
        model = family.model_of(own, shape and shape[-1])
    except (ValueError, RuntimeError, LookupError) as error:
        raise UqdiffError(
            f"Cannot use the checkpoint {name}: {' '.join(str(error).split())[:200]}."
        ) from None
    if shape and tuple(shape) != model.shape:
        raise UqdiffError(
            f"prior.shape is {list(shape)}, and the weights in {name} are for {list(model.shape)}."
        )
    model.eval().requires_grad_(False).to(memory_format=torch.channels_last)
    weights = digest(*(digest(key, values.numpy().tobytes()) for key, values in sorted(own.items())))
    return Prior(model, domain, origin=Origin(name, None, weights, digest(family.FIRST_KEY)))


def _read(path: Path) -> State:
    """Only tensors and plain containers are read. Nothing in the file is run."""
    require_small(path, path.stat().st_size, MAX_BYTES)
    if path.suffix.lower() in (".pkl", ".pickle"):
        raise _pickled(path)
    try:
        is_safetensors = path.suffix.lower() == ".safetensors"
        stored: Any = (
            safetensors.torch.load_file(path)
            if is_safetensors
            else torch.load(path, "cpu", weights_only=True)
        )
    except UnpicklingError:
        raise _pickled(path) from None
    except Exception as error:  # the readers share no exception type
        raise UqdiffError(
            f"{path} is truncated, or not a file of weights ({type(error).__name__})."
        ) from None
    while isinstance(stored, Mapping) and (
        held := [k for k in _HOLDERS if isinstance(stored.get(k), Mapping)]
    ):
        stored = stored[held[0]]
    items = stored.items() if isinstance(stored, Mapping) else ()
    return {str(key): values.detach().float() for key, values in items if isinstance(values, Tensor)}


def _pickled(path: Path) -> UqdiffError:
    return UqdiffError(
        f"{path} is not a plain state dict. It may hold pickled objects, which could run code and are never "
        "opened. If you trust it, run this beside the code that made it, and give --prior the new file:\n"
        '    net = pickle.load(open(FILE, "rb"))["ema"]  # or torch.load(FILE, weights_only=False)["ema"]\n'
        '    torch.save(net.state_dict(), "weights.pt")'
    )
