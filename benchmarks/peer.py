"""Against DeepInverse, with the same network, CT geometry, batch and step count. It needs its own venv."""

import math
from functools import partial
from typing import Any

import deepinv
import torch
from torch import Tensor

import uqdiff
from benchmarks.common import compare, fastest, prepare, small_network
from uqdiff.domains import CT
from uqdiff.noise import Gaussian
from uqdiff.operators.ct import ParallelBeam
from uqdiff.priors import Prior
from uqdiff.solvers.base import Solver
from uqdiff.solvers.diffpir import DiffPIR
from uqdiff.solvers.dps import DPS

VIEWS, NOISE, BATCH, STEPS = 20, 0.01, 8, 30


class OnUnitRange(deepinv.models.Denoiser):  # type: ignore[misc]
    """Our network, on images in [0, 1] as DeepInverse passes them."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor, sigma: Any, **_: Any) -> Tensor:
        denoised: Tensor = self.network(2 * x.float() - 1, 2 * float(torch.as_tensor(sigma).flatten()[0]))
        return (denoised + 1) / 2


def discs(size: int) -> Tensor:
    axis = torch.linspace(-1, 1, size)
    radius = torch.hypot(axis, axis[:, None])
    return (0.5 * (radius < 0.8) - 0.4 * (radius < 0.4)).expand(BATCH, 1, size, size).contiguous()


def their_ct(size: int, **options: Any) -> Any:
    noise = deepinv.physics.GaussianNoise(NOISE)
    return deepinv.physics.Tomography(VIEWS, size, normalize=False, noise_model=noise, **options)


def there_and_back(forward: Any, adjoint: Any, x: Tensor) -> object:
    return adjoint(forward(x))


def projection() -> None:
    """The peer has an exact adjoint by autograd, its default, and a faster one that is only approximate."""
    ours, exact, rough = ParallelBeam(256, VIEWS), their_ct(256), their_ct(256, adjoint_via_backprop=False)
    for x in (discs(256)[:1], discs(256)):
        times = fastest(
            partial(there_and_back, ours.forward, ours.adjoint, x),
            *(partial(there_and_back, theirs.A, theirs.A_adjoint, x) for theirs in (exact, rough)),
            rounds=5,
        )
        compare(f"projection and adjoint, {len(x)} at once", times[1], times[0])
        compare("  against its approximate adjoint", times[2], times[0])


def solvers() -> None:
    network, x, operator, physics = small_network(), discs(64), ParallelBeam(64, VIEWS), their_ct(64)
    y, their_y, denoiser = operator.forward(x).double(), physics(x), OnUnitRange(network)
    assert math.prod(their_y.shape) == y.numel()

    prior, observation = Prior(network, CT()), uqdiff.Observation(operator, Gaussian(NOISE), y[0])

    def ours(solver: Solver) -> object:
        return uqdiff.sample(solver, prior, observation, draws=BATCH, batch=BATCH, device="cpu")

    diffpir = deepinv.sampling.DiffPIR(denoiser, deepinv.optim.L2(), NOISE, STEPS, zeta=1.0, lambda_=1.0)
    dps = deepinv.sampling.DPS(denoiser, num_steps=STEPS + 1, weight=0.01, dtype=torch.float32)
    times = fastest(
        lambda: [network(x, 1.0) for _ in range(STEPS)],
        lambda: diffpir(their_y, physics),
        lambda: ours(DiffPIR(steps=STEPS)),
        lambda: dps(their_y, physics),
        lambda: ours(DPS(steps=STEPS, zeta=0.01)),
        rounds=2,
    )
    compare("DiffPIR", *times[1:3])
    print(f"  over the network's time: theirs {times[1] / times[0]:.2f}, ours {times[2] / times[0]:.2f}")
    compare("DPS", *times[3:])


if __name__ == "__main__":
    prepare()
    print(f"deepinv {deepinv.__version__}, torch {torch.__version__}")
    projection()
    solvers()
