"""Checkpoint loaders. Each of `LOADERS` has `recognises(path)` and `load(path, name, domain)`."""

from pathlib import Path

from uqdiff.domains import Domain, Shape
from uqdiff.priors.loaders import checkpoint, diffusers, folder
from uqdiff.priors.patch import PatchUNet
from uqdiff.priors.prior import Prior
from uqdiff.support.checkpoint_settings import Assumed
from uqdiff.support.errors import UqdiffError

LOADERS = (folder, diffusers)


def load_files(path: Path, name: str, domain: Domain, shape: Shape | None, assumed: Assumed) -> Prior:
    """Load the prior at `path`, which the user called `name`. It gets `domain` if its files state none."""
    if checkpoint.recognises(path):
        return checkpoint.load(path, name, domain, shape, assumed)
    for loader in LOADERS:
        if loader.recognises(path):
            prior: Prior = loader.load(path, name, domain)
            if shape and shape[1:] != prior.shape[1:] and not isinstance(prior.model, PatchUNet):
                raise UqdiffError(
                    f"The prior {name} works only at its own shape, {list(prior.shape)}. Leave out --size "
                    "and prior.shape, or train a prior that takes any size: python train.py --model patch"
                )
            return prior
    raise UqdiffError(
        f"{path} holds no {folder.INFO}. Give --prior a folder that train.py wrote, or a file of weights."
    )
