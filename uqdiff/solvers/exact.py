"""Draws from the true posterior. Its row shows what a perfect solver would score at the same N and K."""

from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.solvers.base import Family, Solver
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import settings


@settings
class Exact(Solver):
    """Fresh draws from the true posterior at every call. It needs a mixture, sparse or lesions prior."""

    title = "exact"
    family = Family.EXACT

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        if (reason := self.why_unsupported(problem)) or problem.reference is None:
            raise UqdiffError(f"There are no exact draws here: {reason}.")
        return problem.reference.sample(problem.y, rng)

    def calls(self, problem: Problem | None) -> int:
        return 0

    def why_unsupported(self, problem: Problem) -> str | None:
        if problem.reference is None:
            return "the posterior is known only for a mixture, sparse or lesions prior (see --prior)"
        return problem.reference.why_unknown
