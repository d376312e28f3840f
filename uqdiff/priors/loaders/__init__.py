"""Checkpoint loaders. Each file here has `recognises(path)` and `load(path, name, domain)`."""

from pathlib import Path

from uqdiff.domains import Domain
from uqdiff.priors.loaders import diffusers, folder
from uqdiff.priors.prior import Prior
from uqdiff.support.errors import UqdiffError

LOADERS = (folder, diffusers)


def load_files(path: Path, name: str, domain: Domain) -> Prior:
    """Load the prior at `path`, which the user called `name`. It gets `domain` if its files state none."""
    for loader in LOADERS:
        if loader.recognises(path):
            prior: Prior = loader.load(path, name, domain)
            return prior
    raise UqdiffError(f"{path} holds no {folder.INFO}. Give --prior a folder that train.py wrote.")
