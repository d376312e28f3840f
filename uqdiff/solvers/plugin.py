"""A user's solver: any object with `sample(denoiser, problem, rng)`."""

import inspect
import json
from contextlib import suppress
from typing import Any

from torch import Tensor

from uqdiff.errors import UqdiffError
from uqdiff.files import digest
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.solvers.base import Family, Problem, Solver


class Plugin(Solver):
    """Its public attributes are its hyperparameters, and a hash of its class's source is its revision."""

    family = Family.CUSTOM

    def __init__(self, target: Any, values: dict[str, Any], label: str) -> None:
        if not callable(getattr(target, "sample", None)):
            raise UqdiffError(f"The solver {label} has no method sample(denoiser, problem, rng).")
        if values and not isinstance(target, type):
            raise UqdiffError(
                f"The solver {label} is an object already. Give its class to set {', '.join(values)}."
            )
        try:
            self._solver, self._label = target(**values) if isinstance(target, type) else target, label
        except (TypeError, ValueError) as error:
            raise UqdiffError(f"Cannot make the solver {label}: {error}.") from error

    def describe(self) -> dict[str, Any]:
        cls = type(self._solver)
        source = cls.__qualname__
        with suppress(OSError, TypeError):  # typed at a prompt
            source = inspect.getsource(cls)
        public = {k: v for k, v in getattr(self._solver, "__dict__", {}).items() if not k.startswith("_")}
        values = json.loads(
            json.dumps(public, default=lambda value: type(value).__name__), parse_constant=str
        )
        about = {"title": self._label, "family": str(self.family), "revision": digest(source)}
        return about | {"hyperparameters": values}

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        x, wanted = self._solver.sample(denoiser, problem, rng), (len(problem.y), *problem.shape)
        if not isinstance(x, Tensor) or x.shape != wanted:
            given = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise UqdiffError(
                f"The solver {self._label} must return a tensor of shape {list(wanted)}, not {given}."
            )
        return x.detach()

    def calls(self, problem: Problem | None) -> int:
        return 0  # unknown; the calls that it makes are counted

    def objection(self, problem: Problem) -> str | None:
        if getattr(self._solver, "needs_spectral", False) and (reason := problem.operator.why_not_spectral):
            return f"it needs the operator's singular values, but {reason}"
        return None
