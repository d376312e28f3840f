"""Solving without an SVD: the detector filter, conjugate gradients, the solvers, and the TV baseline."""

import math

import numpy as np
import pytest
import scipy.optimize
import torch
from hypothesis import given
from hypothesis import strategies as st

from uqdiff.noise import Gaussian, Poisson
from uqdiff.observation import Observation, Problem
from uqdiff.operators import FanBeam, ParallelBeam, gram
from uqdiff.operators.base import Scaled
from uqdiff.operators.conjugate_gradients import conjugate_gradients
from uqdiff.operators.total_variation import total_variation
from uqdiff.rng import Rng
from uqdiff.solvers import DAPS, MMPS, DiffPIR, Kinetic, PiGDM, PnPDM
from uqdiff.solvers.matrix_free import solve_for_measurements

SCANNERS = ["parallel", "fan", "low dose"]


def scanner(kind, size=16, views=6):
    """Return a whitened operator. With few photons, its rays' weights differ about tenfold."""
    if kind == "parallel":
        return Scaled(ParallelBeam(size, views), 0.5)
    lengths = {"field_of_view": 360, "source_mm": 570, "detector_mm": 1040}
    fan = FanBeam(size, views + 1, curved=True, attenuation=0.02, **lengths)
    if kind == "fan":
        return fan
    return Observation(fan, Poisson(2e4), fan(torch.full((1, 1, size, size), 0.5))).whitened.operator


def dense(operator):
    pixels = math.prod(operator.shape)
    return operator(torch.eye(pixels, dtype=torch.float64).view(pixels, *operator.shape)).T


def normal(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@given(st.sampled_from(SCANNERS), st.integers(1, 9), st.floats(-6, 3))
def test_the_filter_is_symmetric_and_not_negative(kind, views, log_rho):
    operator = scanner(kind, 8, views)
    matrix = operator.preconditioned(torch.eye(operator.measurement_size, dtype=torch.float64), 10**log_rho)
    torch.testing.assert_close(matrix, matrix.T, rtol=0, atol=1e-9 * float(matrix.abs().max()))
    values = torch.linalg.eigvalsh(matrix)
    assert values[0] > -1e-9 * values[-1] < 0


@pytest.mark.parametrize("kind", SCANNERS)
def test_the_solution_is_the_dense_one_and_the_filter_gets_there_sooner(kind):
    operator = scanner(kind, 32, 12)
    a, y = dense(operator), operator(normal(1, 1, 32, 32))
    rho = 1e-3 * float(a.square().sum(1).max())
    exact = a.T @ torch.linalg.solve(a @ a.T + rho * torch.eye(len(a)), y[0])

    def error(v):
        return float((a.T @ v[0] - exact).norm() / exact.norm())

    plain = conjugate_gradients(lambda v: v @ a @ a.T + rho * v, y, iterations=5)
    assert error(solve_for_measurements(operator, y, rho, 300)) < 0.02
    assert error(solve_for_measurements(operator, y, rho, 5)) < 0.7 * error(plain)


def test_conjugate_gradients_stop_early_and_no_row_depends_on_its_batch():
    scales, products = torch.linspace(1, 50, 40, dtype=torch.float64), []
    easy, hard = torch.eye(40, dtype=torch.float64)[:1] + 1e-4 * normal(1, 40), normal(1, 40, seed=1)

    def solve(rows):
        products.append(0)

        def apply(w):
            products[-1] += 1
            return scales * w

        return conjugate_gradients(apply, rows, tolerance=0.05)

    alone, together = solve(easy), solve(torch.cat([easy, hard]))
    assert products[0] == 1 < products[1] < 40
    assert torch.equal(alone[0], together[0])


VARIANCE, DRAWS = 0.25, 300  # of the white Gaussian prior
SOLVERS = {
    MMPS: {"steps": 40, "cg_steps": 2, "sigma_max": 20, "sigma_min": 0.002, "precondition": True},
    Kinetic: {"steps": 150, "sigma_trusted": 0},
    DiffPIR: {"steps": 20},
    DAPS: {"steps": 20, "ode_steps": 1, "sigma_max": 3, "sigma_min": 0.02},
    PnPDM: {"iterations": 20, "sde_steps": 10, "rho_max": 1, "rho_decay": 0.8, "rho_min": 0.05},
    PiGDM: {"steps": 20},
}


def gaussian_draws(solver, operator, draws=range(DRAWS)):
    sigma_y = 0.02 * float(dense(operator).norm(dim=1).max())
    y = operator(0.5 * normal(1, *operator.shape)) + sigma_y * normal(1, operator.measurement_size, seed=1)
    problem = Problem(operator, y.float().expand(len(draws), -1), sigma_y)
    rng = Rng(0, [(0, draw) for draw in draws])
    x = solver.sample(lambda x, sigma: x * VARIANCE / (VARIANCE + sigma**2), problem, rng)
    return x.flatten(1).double(), y[0], sigma_y


@pytest.mark.parametrize("kind", SCANNERS)
@pytest.mark.parametrize("cls", SOLVERS)
def test_a_matrix_free_solver_has_the_distribution_of_the_one_with_an_svd(cls, kind, monkeypatch):
    operator = scanner(kind, 8, 3)
    with monkeypatch.context() as patch:
        patch.setattr(gram, "eigenpairs", None)
        patch.setattr(gram, "cached", None)
        free, *_ = gaussian_draws(cls(**SOLVERS[cls], matrix_free=True, inner_steps=30), operator)
    usual, *_ = gaussian_draws(cls(**SOLVERS[cls]), operator)
    _, s, vt = torch.linalg.svd(dense(operator))
    measured = int((s > 0.2 * s[0]).sum())
    for directions in (vt[:measured], vt[len(s) :]):  # those that are measured well, and the null space
        a, b = free @ directions.T, usual @ directions.T
        error = math.sqrt(4 / (DRAWS * len(directions)))  # of a ratio of two pooled variances
        assert float((a.var(0) / b.var(0)).mean()) == pytest.approx(1, abs=4 * error)
        assert ((a.mean(0) - b.mean(0)) / (2 * b.var(0) / DRAWS).sqrt()).abs().max() < 4.5


@pytest.mark.parametrize("kind", SCANNERS)
def test_matrix_free_mmps_draws_from_the_true_posterior(kind):
    operator = scanner(kind, 8, 3)
    x, y, sigma_y = gaussian_draws(MMPS(**SOLVERS[MMPS], matrix_free=True, inner_steps=10), operator)
    a = dense(operator)
    precision = a.T @ a / sigma_y**2 + torch.eye(64) / VARIANCE
    white = (x - torch.linalg.solve(precision, a.T @ y / sigma_y**2)) @ torch.linalg.cholesky(precision)
    assert float(white.square().mean()) == pytest.approx(
        1, abs=0.06
    )  # 4 standard errors, and 2% for the steps
    assert white.mean(0).abs().max() < 4.5 / math.sqrt(DRAWS)


@pytest.mark.parametrize("cls", SOLVERS)
def test_a_matrix_free_draw_does_not_depend_on_its_batch(cls):
    solver, operator = cls(**SOLVERS[cls], matrix_free=True, inner_steps=4), scanner("low dose", 8, 3)
    together, alone = (gaussian_draws(solver, operator, draws)[0] for draws in (range(5), [3]))
    torch.testing.assert_close(alone[0], together[3], rtol=0, atol=2e-3)


@pytest.mark.parametrize("kind", ["parallel", "low dose"])
def test_tv_reaches_the_minimum_that_scipy_finds(kind):
    operator, weight = scanner(kind, 12, 5), 8.0
    truth = torch.zeros(1, 1, 12, 12, dtype=torch.float64)
    truth[..., 2:10, 3:9], truth[..., 4:6, 4:7] = 0.5, 1.0
    a = dense(operator)
    sigma_y = 0.02 * float(a.norm(dim=1).max())
    y = Gaussian(sigma_y).sample(operator(truth), Rng(0, [(0,)], dtype=torch.float64))[0]

    def objective(x, smoothing=0.0):
        down, across = x.diff(dim=0, append=x[-1:]), x.diff(dim=1, append=x[:, -1:])
        misfit = (a @ x.flatten() - y).square().sum() / (2 * sigma_y**2)
        return misfit + weight * (down**2 + across**2 + smoothing**2).sqrt().sum()

    def with_gradient(values):
        x = torch.tensor(values, requires_grad=True)
        (value := objective(x.view(12, 12), 1e-4)).backward()
        return value.item(), x.grad.numpy()

    limits = {"maxiter": 5000, "ftol": 1e-14}
    best = scipy.optimize.minimize(
        with_gradient, np.zeros(144), jac=True, bounds=[(0, 1)] * 144, options=limits
    )
    best, found = torch.tensor(best.x).view(12, 12), total_variation(operator, y, sigma_y, weight)[0].double()
    assert (found - best).square().mean().sqrt() < 1e-3 < (best - truth).square().mean().sqrt() / 3
    assert objective(found) < 1.002 * objective(best)
