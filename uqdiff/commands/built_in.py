"""The built-in priors of configs/references. They are fitted to the phantoms once, and cached."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from filelock import FileLock

from uqdiff import configs
from uqdiff.commands.options import BUILT_IN
from uqdiff.commands.train import fit_to
from uqdiff.datamodules.catalogue import DATASETS
from uqdiff.domains import CT, Domain, image_shape
from uqdiff.priors.lesions import LesionConfig, Lesions
from uqdiff.priors.loaders import folder
from uqdiff.priors.mixture import Mixture
from uqdiff.priors.prior import Origin, Prior
from uqdiff.priors.toy import ToyPrior
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import cache_path, digest
from uqdiff.support.settings import build, plain

log = logging.getLogger(__name__)

DEFAULT = "mixture"
REVISION = 1  # raise it when the phantoms or a fit change
_SIDES = range(16, 129)


def built_in_prior(name: str, domain: Domain, shape: Sequence[int] | None) -> Prior:
    """Return the built-in prior `name` for `domain`, at its usual size or at `shape`."""
    about = configs.load("references", name)
    if domain.has_true_prior and name == DEFAULT and tuple(shape or domain.shape(0)) == domain.shape(0):
        return Prior(ToyPrior(), domain, synthetic=True, origin=Origin("built-in", None, "analytic toy"))
    size = _size(name, about, domain, shape)
    if about["model"] == Lesions.kind:
        prior, recipe = _fitted(Mixture.kind, domain, size, {})
        assert isinstance(prior.model, Mixture)
        lesions = build(LesionConfig, about["lesions"], "lesions.")
        prior, recipe = replace(prior, model=Lesions(prior.model, lesions)), digest(recipe, plain(lesions))
    else:
        prior, recipe = _fitted(about["model"], domain, size, about.get("fit", {}))
    # It is known by its recipe, because its weights differ by rounding when another machine fits them.
    source, address = ("built-in", None) if name == DEFAULT else (f"built-in {name}", BUILT_IN + name)
    return replace(prior, origin=Origin(source, address, recipe))


def _size(name: str, about: dict[str, Any], domain: Domain, shape: Sequence[int] | None) -> int:
    names = [CT.name] if about["model"] == Lesions.kind else configs.names("priors")
    names = [one for one in names if one != "toy"]
    if domain.name not in names or domain != type(domain)():
        raise UqdiffError(f"The built-in prior {name} needs one of these domains: {', '.join(names)}.")
    usual = min(about["size"], configs.load("priors", domain.name)["profiles"]["small"]["size"])
    size: int = image_shape(shape)[-1] if shape else usual
    if shape and (tuple(shape) != domain.shape(size) or size not in _SIDES):
        raise UqdiffError(
            f"prior.shape is {list(shape)}. A built-in prior for {domain.name} takes "
            f"[{domain.channels},S,S], with S from {_SIDES[0]} to {_SIDES[-1]}."
        )
    return size


def _fitted(kind: str, domain: Domain, size: int, changes: dict[str, Any]) -> tuple[Prior, str]:
    """Return the prior and the hash of its recipe."""
    preset = configs.load("priors", domain.name)
    config = preset["profiles"]["small"][kind] | changes
    recipe = digest(REVISION, domain.name, size, config)
    path, phantoms = cache_path("priors", recipe), DATASETS[preset["dataset"]][1]
    assert phantoms
    with FileLock(path.with_suffix(".lock")):
        try:
            return folder.load(path), recipe
        except UqdiffError:  # it is not made yet, or damaged
            log.info("Fitting the built-in %s prior. This happens once.", kind)
            data = phantoms(None, size, domain)
            model = fit_to(data, folder.MODELS[kind][1](**config), seed=0)
            folder.save_prior(data.prior_of(model), path)
            return folder.load(path), recipe
