"""Find the prior for an evaluation."""

import logging
import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from uqdiff import configs
from uqdiff.commands.train import mixture_of, prior_of
from uqdiff.datamodules.catalogue import DATASETS
from uqdiff.errors import UqdiffError
from uqdiff.files import cache_path, digest
from uqdiff.modalities import MODALITIES
from uqdiff.plugins import behaviour, is_reference, resolve
from uqdiff.priors import external, toy
from uqdiff.priors.base import Model, Shape
from uqdiff.priors.folder import INFO, Prior, load_prior, save_prior
from uqdiff.priors.mixture import MixtureConfig
from uqdiff.settings import MAX_SIZE, plain
from uqdiff.tasks import DATA_SETTINGS

log = logging.getLogger(__name__)

BUILT_IN_REVISION = 1  # raise it when the phantoms or the fit change
_HUB_ID = re.compile(r"[\w-][\w.-]*/[\w.-]+")
_UNSEEN: dict[str, list[str]] = {"training": [], "validation": []}


def find_prior(modality: str, given: Any, shape: Shape | None) -> Prior:
    """The one given; else that in priors/<modality> if it exists, else the built-in one."""
    default = Path("priors", modality)
    if given is None and default.exists() and modality != "toy":
        given = default
    if callable(given) or is_reference(given):
        prior = _callable(modality, given, shape)
    elif shape:
        raise UqdiffError("prior.shape is for a callable denoiser. Other priors know their shape.")
    else:
        prior = _built_in(modality) if given is None else _stored(modality, given)
    trained_on = ", made from synthetic data" if prior.synthetic else ""
    log.info("Prior: %s (%s, %d px%s)", prior.source, prior.kind, prior.model.shape[-1], trained_on)
    return prior


def _built_in(modality: str) -> Prior:
    """The analytic toy prior, or the small profile's mixture, fitted to the phantoms once and cached."""
    if modality == "toy":
        return Prior(toy.ToyPrior(), modality, {}, _UNSEEN, True, "built-in", "analytic toy")
    preset = configs.load("priors", modality)
    size, config = (preset["profiles"]["small"][key] for key in ("size", "mixture"))
    recipe = digest(BUILT_IN_REVISION, modality, size, config)
    folder = cache_path("priors", recipe)
    with FileLock(folder.with_suffix(".lock")):
        try:
            prior = load_prior(folder, modality)
        except UqdiffError:  # not made yet, or damaged
            log.info("Fitting the built-in prior. This happens once.")
            phantoms = DATASETS[preset["dataset"]][1](None, size, DATA_SETTINGS[modality]())
            model = mixture_of(phantoms, modality, MixtureConfig(**config), seed=0)
            save_prior(prior_of(model, modality, phantoms), folder, {})
            prior = load_prior(folder, modality)
    # Known by its recipe: fitted again on another machine, its weights differ by rounding.
    return replace(prior, source="built-in", hash=recipe)


def _stored(modality: str, given: Any) -> Prior:
    if not isinstance(given, str | os.PathLike) or not (name := str(os.fspath(given))):
        raise UqdiffError(f"--prior is {given!r}. Give a folder, a hub ID, module:name or a callable.")
    folder = Path(name).expanduser()
    if not folder.exists():
        local = folder.parent.exists() or folder.parts[0] == "priors" or not isinstance(given, str)
        if local or not _HUB_ID.fullmatch(name):
            raise UqdiffError(
                f"--prior {name} does not exist. Make it with: python train.py --task {modality}"
            )
        folder = external.download(name)
    if (folder / INFO).exists() or not external.is_diffusers(folder):
        return load_prior(folder, None if modality == "custom" else modality)
    model = external.load_diffusers(folder, name)
    weights = (tensor.contiguous().numpy().tobytes() for tensor in model.state_dict().values())
    return _external(modality, model, name, digest(model.config, *map(digest, weights)))


def _callable(modality: str, given: Any, shape: Shape | None) -> Prior:
    denoiser = resolve(given) if isinstance(given, str) else given
    name = given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)
    shape = shape or getattr(denoiser, "shape", toy.SHAPE if modality == "toy" else None)
    if not shape:
        raise UqdiffError(f"The image shape of {name} is unknown. Add --set prior.shape=[C,H,W].")
    model = external.Wrapped(tuple(shape), denoiser).eval()
    try:
        probed = [behaviour(partial(_checked, model, sigma), model.shape) for sigma in (0.1, 3)]
    except Exception as error:  # the user's code
        raise UqdiffError(
            f"The denoiser {name} failed on a batch of shape {[2, *shape]}: {error!r}."
        ) from error
    return _external(modality, model, name, digest(probed))


def _checked(model: Model, sigma: float, x: torch.Tensor) -> torch.Tensor:
    denoised: torch.Tensor = model(x, sigma)
    if denoised.shape != x.shape or not denoised.isfinite().all():
        raise ValueError(f"it must return finite values of that shape, and gave shape {list(denoised.shape)}")
    return denoised


def _external(modality: str, model: Model, name: str, identity: str) -> Prior:
    channels, height, width = model.shape
    if modality != "custom":
        wanted = toy.SHAPE if modality == "toy" else (MODALITIES[modality].channels, width, width)
        if model.shape != wanted:
            raise UqdiffError(
                f"The prior {name} has shape {list(model.shape)}, and {modality} needs {list(wanted)}."
            )
    if max(channels, height, width) > MAX_SIZE:
        raise UqdiffError(f"The prior {name} has shape {list(model.shape)}. The limit is {MAX_SIZE} px.")
    log.info("It is not known what %s was trained on. Make sure that the cases are not among it.", name)
    return Prior(model, modality, plain(DATA_SETTINGS[modality]()), _UNSEEN, False, name, identity)
