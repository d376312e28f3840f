"""The physics of a run: cases become measurements, and measurements become problems for a solver."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqdiff.errors import UqdiffError
from uqdiff.files import digest
from uqdiff.modalities import Arrays, Modality
from uqdiff.operators.base import LinearOperator, Operator, Scaled
from uqdiff.operators.function import Function
from uqdiff.operators.least_squares import noise_from_residual
from uqdiff.priors.base import Shape
from uqdiff.priors.mixture import Mixture
from uqdiff.priors.posterior import Posterior
from uqdiff.rng import Purpose, Rng
from uqdiff.solvers.base import Problem
from uqdiff.tasks import Measurement


class Setup:
    """An operator on images in the data's units, with its noise level."""

    def __init__(
        self, modality: Modality, operator: Operator, sigma_y: float, mixture: Mixture | None
    ) -> None:
        self.modality, self.operator, self.sigma_y = modality, operator, sigma_y
        self._on_prior: Operator
        if isinstance(operator, LinearOperator):
            self._on_prior = Scaled(operator, modality.scale)
        else:
            self._on_prior = Function(lambda x: operator.forward(modality.to_data(x)), operator.shape)
        self.posterior = Posterior(mixture, self._on_prior, sigma_y) if mixture else None

    def problem(
        self, y: Tensor, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32
    ) -> Problem:
        """Images are offset + scale * x, so a solver gets y - A(offset) and the operator scale * A."""
        return Problem(self._on_prior, (y - self._offset).to(device, dtype), self.sigma_y, self.posterior)

    @cached_property
    def _offset(self) -> Tensor | float:
        if not isinstance(self.operator, LinearOperator):
            return 0.0
        return self.operator.forward(torch.full((1, *self.operator.shape), self.modality.offset).double())


class Experiment:
    """`mixture` is the prior, where that makes the posterior known.

    A record is what the store keeps of a case; docs/runs.md lists its arrays. Factorisations are large, so
    only those of the latest case stay in memory. Where all cases have one operator, that is all of them.
    """

    def __init__(
        self, modality: Modality, measurement: Measurement, shape: Shape, mixture: Mixture | None = None
    ) -> None:
        self.modality, self.measurement, self.shape, self.mixture = modality, measurement, shape, mixture
        self._operators: dict[str, Operator] = {}
        self._setups: dict[tuple[Operator, float], Setup] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A DDP worker builds or loads its own factorisations."""
        return vars(self) | {"_operators": {}, "_setups": {}}

    @property
    def shared(self) -> bool:
        """Whether all cases have one setup, so that a batch may mix them."""
        return self.modality.shares_operator and self.measurement.noise is not None

    def setup(self, record: Arrays) -> Setup:
        key = self._operator(record), float(record["sigma_y"])
        if key not in self._setups:
            self._setups = {key: Setup(self.modality, *key, self.mixture)}
        return self._setups[key]

    def held_out_operator(self, record: Arrays) -> Operator:
        return self.modality.operator(self.measurement, self.shape, {**record, "sampled": record["held_out"]})

    def measure(
        self, truth: NDArray[Any] | None, arrays: Arrays, case: int, seed: int
    ) -> dict[str, NDArray[Any]]:
        """The record of a case: its geometry, its noise level and its one noisy measurement."""
        kept = (*self.modality.geometry, "held_out", "held_out_measurement", "scale")
        record = {name: arrays[name] for name in kept if name in arrays}
        operator, y = self._operator(record), None
        if truth is None:
            y = torch.from_numpy(arrays["measurement"])
        else:
            record["truth"] = truth
            if self.measurement.truth == "data":
                y = self.modality.recorded(self.measurement, operator, arrays)
        sigma_y = self._sigma_y(operator, y, arrays)
        if y is None:
            y = operator.forward(torch.from_numpy(record["truth"])[None].double())[0]
            y = (
                y
                + sigma_y
                * Rng(seed, [(case,)], purpose=Purpose.MEASUREMENT, dtype=y.dtype).normal(y.shape)[0]
            )
        return record | {"measurement": y.numpy(), "sigma_y": np.array(sigma_y)}

    def references(self, record: Arrays) -> dict[str, NDArray[Any]]:
        """What draws are compared with: the baseline and, where it is known, the exact posterior."""
        setup, y, modality = self.setup(record), torch.from_numpy(record["measurement"])[None], self.modality
        found = {}
        if isinstance(setup.operator, LinearOperator):
            found["baseline"] = modality.baseline(setup.operator, y, setup.sigma_y)[0]
        if setup.posterior and not setup.posterior.why_unknown:
            centred, squared = setup.problem(y, dtype=y.dtype).y[0], modality.scale**2
            exact = setup.posterior.marginals(centred)
            found["exact_mean"], found["exact_variance"] = (
                modality.to_data(exact.mean),
                squared * exact.variance,
            )
            found["exact_observed"] = squared * exact.observed
            if directions := modality.directions(self.measurement):
                found["exact_directions"] = squared * setup.posterior.variance_along(centred, directions[1])
        return {name: values.numpy() for name, values in found.items()}

    def _operator(self, record: Arrays) -> Operator:
        key = digest(*(record[name].tobytes() for name in self.modality.geometry if name in record))
        if key not in self._operators:
            self._operators, self._setups = (
                {key: self.modality.operator(self.measurement, self.shape, record)},
                {},
            )
        return self._operators[key]

    def _sigma_y(self, operator: Operator, y: Tensor | None, arrays: Arrays) -> float:
        noise = arrays.get("noise") if self.measurement.noise is None else self.measurement.noise
        if noise is not None:
            return float(noise) * self.modality.noise_share
        if y is None or (estimate := noise_from_residual(operator, y)) is None:
            raise UqdiffError("The noise level cannot be estimated from this measurement. Set task.noise.")
        return estimate
