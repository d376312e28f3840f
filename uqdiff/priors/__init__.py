"""Priors: denoisers D(x, sigma) = E[x0 | x0 + sigma * noise], on images in the prior's units."""

from uqdiff.priors.adapters import from_flow, from_noise, from_score, from_v
from uqdiff.priors.loaders.folder import save_prior
from uqdiff.priors.mixture import Mixture, MixtureConfig, fit_mixture
from uqdiff.priors.patch import PatchConfig, PatchUNet
from uqdiff.priors.prior import Prior
from uqdiff.priors.sparse import Sparse, SparseConfig, fit_sparse
from uqdiff.priors.toy import MLPConfig, NoiseMLP, ToyPrior
from uqdiff.priors.unet import EDMUNet, UNetConfig

__all__ = [
    "EDMUNet",
    "MLPConfig",
    "Mixture",
    "MixtureConfig",
    "NoiseMLP",
    "PatchConfig",
    "PatchUNet",
    "Prior",
    "Sparse",
    "SparseConfig",
    "ToyPrior",
    "UNetConfig",
    "fit_mixture",
    "fit_sparse",
    "from_flow",
    "from_noise",
    "from_score",
    "from_v",
    "save_prior",
]
