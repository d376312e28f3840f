"""The posterior of the lesion prior: that of any mixture, and each lesion's exact probability."""

from dataclasses import replace

from torch import Tensor

from uqdiff.operators.base import Operator
from uqdiff.priors.lesions import Lesions, patterns
from uqdiff.references.base import Marginals
from uqdiff.references.mixture import MixturePosterior


class LesionPosterior(MixturePosterior):
    def __init__(self, prior: Lesions, operator: Operator, sigma_y: float) -> None:
        super().__init__(prior, operator, sigma_y)
        self._reader = prior.reader()

    def marginals(self, y: Tensor, directions: Tensor | None = None) -> Marginals:
        weights = self._latent(self._ybar(y[None])).weights[0]
        probabilities = weights @ patterns(len(self._reader.gram))
        return replace(super().marginals(y, directions), lesions=probabilities, reader=self._reader)
