"""Draws from the true posterior. Its row shows what a perfect solver would score at the same N and K."""

from torch import Tensor

from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.settings import settings
from uqdiff.solvers.base import Family, Problem, Solver


@settings
class Exact(Solver):
    title = "exact"
    family = Family.EXACT

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        assert problem.posterior is not None
        return problem.posterior.sample(problem.y, rng)

    def calls(self, problem: Problem | None) -> int:
        return 0

    def objection(self, problem: Problem) -> str | None:
        if problem.posterior is None:
            return "the posterior is known only for a mixture prior (train.py --model mixture)"
        return problem.posterior.why_unknown
