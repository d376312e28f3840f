"""Find the prior and the cases for an evaluation."""

import logging
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from uqdiff import configs
from uqdiff.commands.train import mixture_of, prior_of
from uqdiff.datamodules.base import ScanDataModule
from uqdiff.datamodules.catalogue import DATASETS
from uqdiff.datamodules.scans import Case
from uqdiff.errors import UqdiffError
from uqdiff.files import cache_path, digest
from uqdiff.priors.folder import INFO, Prior, load_prior, save_prior
from uqdiff.priors.mixture import MixtureConfig
from uqdiff.tasks import DATA_SETTINGS, Task

log = logging.getLogger(__name__)

BUILT_IN_REVISION = 1  # raise it when the phantoms or the fit change


def find_prior(modality: str, folder: Path | None) -> Prior:
    """The prior in `folder`; without one, that in priors/<modality> if it exists, else the built-in one."""
    default = Path("priors", modality)
    folder = folder or (default if default.exists() else None)
    prior = load_prior(folder, modality) if folder else _built_in(modality)
    trained_on = ", made from synthetic data" if prior.synthetic else ""
    log.info("Prior: %s (%s, %d px%s)", prior.source, prior.kind, prior.model.shape[-1], trained_on)
    return prior


def _built_in(modality: str) -> Prior:
    """The mixture of the small profile, fitted to the built-in phantoms once and cached."""
    preset = configs.load("priors", modality)
    size, config = (preset["profiles"]["small"][key] for key in ("size", "mixture"))
    recipe = digest(BUILT_IN_REVISION, modality, size, config)
    folder = cache_path("priors", recipe)
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / INFO).exists():
            log.info("Fitting the built-in prior. This happens once.")
            phantoms = DATASETS[preset["dataset"]][1](None, size, DATA_SETTINGS[modality]())
            model = mixture_of(phantoms, modality, MixtureConfig(**config), seed=0)
            save_prior(prior_of(model, modality, phantoms), folder, {})
    # Known by its recipe: fitted again on another machine, its weights differ by rounding.
    return replace(load_prior(folder, modality), source="built-in", hash=recipe)


def choose_cases(data: ScanDataModule, task: Task, prior: Prior, count: int) -> list[Case]:
    patients = {scan.patient for scan in data.scans}
    training, validation = (set(prior.patients[part]) for part in ("training", "validation"))
    if task.measurement.split == "validation":
        if not (usable := patients & validation):
            raise UqdiffError(f"None of the prior's validation patients is in {data.source}. Check --data.")
    elif not (usable := patients - training - validation):
        raise UqdiffError(
            f"The prior was trained or validated on every patient in {data.source}. Give --data unseen patients."
        )
    return data.cases(count, usable)
