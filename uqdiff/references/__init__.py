"""True posteriors, against which solvers are judged. There is one file for each kind of prior."""

from uqdiff.operators.base import Operator
from uqdiff.priors.lesions import Lesions
from uqdiff.priors.mixture import Mixture
from uqdiff.priors.prior import Prior
from uqdiff.priors.sparse import Sparse
from uqdiff.priors.toy import NoiseMLP, ToyPrior
from uqdiff.references.base import Reference
from uqdiff.references.mixture import LesionPosterior, MixturePosterior
from uqdiff.references.sparse import SparsePosterior


def reference_for(prior: Prior, operator: Operator, sigma_y: float) -> Reference | None:
    """Return the posterior of `prior` under an operator on the prior's units, or None if it has none."""
    model = prior.model
    if isinstance(model, NoiseMLP) and prior.domain.has_true_prior:
        model = ToyPrior()  # the toy's network is judged against the prior that it was trained to imitate
    if isinstance(model, Lesions) and model.is_exact:
        return LesionPosterior(model, operator, sigma_y)
    if isinstance(model, Mixture) and model.is_exact:
        return MixturePosterior(model, operator, sigma_y)
    if isinstance(model, Sparse) and model.is_exact:
        return SparsePosterior(model, operator, sigma_y)
    return None
