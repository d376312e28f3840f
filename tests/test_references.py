"""The sparse and the lesion reference, against brute force on tiny problems."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import MultivariateNormal, Normal

import uqdiff
from uqdiff.operators import Matrix, ParallelBeam
from uqdiff.priors import Mixture, MixtureConfig, Sparse, SparseConfig, fit_sparse
from uqdiff.priors.haar import from_haar, haar_levels, to_haar
from uqdiff.priors.lesions import LesionConfig, Lesions
from uqdiff.references import sparse
from uqdiff.references.gibbs import ByCoefficients, ByMeasurements
from uqdiff.references.mixture import LesionPosterior
from uqdiff.references.sparse import Chains, SparsePosterior
from uqdiff.rng import Rng

SIDE, NOISE = 6, 0.1
FREE = [0, 1, 3, 7, 10, 20, 21, 35]  # the coefficients that may take either scale


def rows(count, seed=0):
    return Rng(seed, [(row,) for row in range(count)], dtype=torch.float64)


def dense(function, side):
    return function(torch.eye(side**2).double().view(-1, 1, side, side)).flatten(1).T


@given(st.integers(1, 21))
def test_the_haar_transform_is_orthonormal_at_every_size(side):
    w = dense(to_haar, side)
    torch.testing.assert_close(w @ w.T, torch.eye(side**2).double())
    torch.testing.assert_close(dense(from_haar, side), w.T)


def test_haar_levels_hold_the_details_of_their_size():
    blocks = torch.randn(8, 8).double().repeat_interleave(4, 0).repeat_interleave(4, 1)
    energy = [float(to_haar(blocks)[haar_levels(32) == level].norm()) for level in range(4)]
    assert energy[:2] == pytest.approx([0, 0], abs=1e-12)
    assert min(energy[2:]) > 1


@pytest.fixture
def tiny():
    torch.manual_seed(0)
    prior = Sparse((1, SIDE, SIDE), SparseConfig(scales=2, smallest=0.1, ratio=6)).double()
    large = torch.full([SIDE**2], 1e-30).double()
    large[FREE] = torch.linspace(0.15, 0.6, len(FREE)).double()
    prior.log_weights[:] = torch.stack([1 - large, large]).log()
    prior.means[:3] = torch.tensor([1.0, -0.5, 0.3])
    return prior


def brute_force(prior, a, y, noise):
    """The posterior's mean and covariance, summed over all 256 choices of scales."""
    w, found = dense(to_haar, SIDE), []
    for choice in product((0, 1), repeat=len(FREE)):
        rungs = torch.zeros(SIDE**2, dtype=torch.long)
        rungs[FREE] = torch.tensor(choice)
        mean, cov = w.T @ prior.means, w.T @ torch.diag(prior.scales[rungs] ** 2) @ w
        gram = a @ cov @ a.T + noise**2 * torch.eye(len(a))
        gain = cov @ a.T @ gram.inverse()
        weight = prior.log_weights.gather(0, rungs[None]).sum() + MultivariateNormal(a @ mean, gram).log_prob(
            y
        )
        found.append((weight, mean + gain @ (y - a @ mean), cov - gain @ a @ cov))
    weights, means, covs = (torch.stack(part) for part in zip(*found, strict=True))
    weights = weights.softmax(0)
    apart = means - weights @ means
    return weights @ means, torch.tensordot(weights, covs, 1) + apart.T @ (weights[:, None] * apart)


@pytest.mark.parametrize("sigma", [0.05, 0.3, 2.0])
def test_the_sparse_denoiser_is_the_posterior_mean(tiny, sigma):
    x = tiny.sample(rows(1)) + sigma * rows(1, 1).normal(tiny.shape)
    mean, _ = brute_force(tiny, torch.eye(SIDE**2).double(), x.flatten(), sigma)
    torch.testing.assert_close(tiny(x, sigma).flatten(), mean, rtol=1e-6, atol=1e-6)


def test_the_gibbs_chains_and_their_fresh_draws_have_the_moments_of_brute_force(tiny):
    a = torch.randn(12, SIDE**2).double() / 4
    y = (a @ tiny.sample(rows(1, 3)).flatten() + NOISE * torch.randn(12)).float().double()
    mean, cov = brute_force(tiny, a, y, NOISE)
    reference = SparsePosterior(tiny, Matrix(a, tiny.shape), NOISE)
    found, draws = reference.marginals(y), reference.sample(y.expand(3000, -1), rows(3000)).flatten(1)
    assert found.converged
    assert len(draws.unique(dim=0)) == len(draws)
    error = (1 / found.effective_draws + 1 / len(draws)) ** 0.5
    for centre, variance in ((found.mean, found.variance), (draws.mean(0), draws.var(0))):
        assert ((centre.flatten() - mean) / cov.diag().sqrt()).abs().max() < 4 * error
        assert (variance.flatten() / cov.diag() - 1).abs().max() < 4 * 2 * error  # a kurtosis of up to 5
    assert (draws.T.cov() - cov).norm() < 8 * error * cov.norm()


@pytest.mark.parametrize("form", [ByMeasurements, ByCoefficients])
def test_both_forms_of_the_gaussian_step_are_the_dense_formula(form):
    b = dense(lambda c: ParallelBeam(8, 3).forward(from_haar(c)), 8)
    y, e = torch.randn(2, 2, len(b)).double()
    scales, z = torch.rand(2, 64).double() + 0.01, torch.randn(2, 64).double()
    for row, c in enumerate(form(b, NOISE)(y, scales, z, e)):
        d, u = torch.diag(scales[row] ** 2), scales[row] * z[row]
        gram = b @ d @ b.T + NOISE**2 * torch.eye(len(b)).double()
        torch.testing.assert_close(c, u + d @ b.T @ gram.inverse() @ (y[row] - b @ u - NOISE * e[row]))


def test_chains_that_disagree_or_crawl_have_not_converged():
    white, states = torch.randn(400, 4, 1, 3, 3), torch.zeros(400, 4, 9)
    assert Chains.checked(white, states).converged
    assert Chains.checked(white, states).effective_draws == pytest.approx(1600, rel=0.15)
    assert not Chains.checked(white + torch.arange(4.0).view(4, 1, 1, 1) / 2, states).converged
    assert not Chains.checked(white.cumsum(0), states).converged


def test_the_fit_finds_the_weights_of_its_own_samples():
    config = SparseConfig(scales=2, smallest=0.05, ratio=10)
    images = torch.where(torch.rand(256, 1, 4, 4) < 0.3, 0.5, 0.05) * torch.randn(256, 1, 4, 4)
    share = fit_sparse(images, config).log_weights[1].exp().mean()
    assert share == pytest.approx(0.3, abs=4 * math.sqrt(2 * 0.21 / images.numel()))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, _isolated):
    out = tmp_path_factory.mktemp("sparse") / "prior"
    return uqdiff.train(task="ct", model="sparse", size=8, out=out, set={"model.grain": 0.02})


def with_matrix(prior, **options):
    matrix = np.random.default_rng(0).standard_normal((12, 64)) / 8
    return uqdiff.evaluate(task="ct", prior=prior, operator=matrix, solver="exact", cases=1, **options)


def test_a_trained_sparse_prior_has_a_reference_under_any_matrix_and_it_is_cached(trained, monkeypatch):
    summary = with_matrix(trained, draws=1000, out="first").summary
    assert summary["solvers"]["exact"]["matches_reference"] is True
    assert summary["exact"]["chains"][0]["r_hat"] < 1.05
    monkeypatch.setattr(SparsePosterior, "run_chains", None)
    assert (
        with_matrix(trained, draws=4, out="second").summary["exact"]["chains"] == summary["exact"]["chains"]
    )


def test_a_chain_that_has_not_converged_gives_no_verdict(trained, monkeypatch, caplog):
    monkeypatch.setattr(sparse, "ROUND", 20)
    monkeypatch.setattr(sparse, "MAX_ROUNDS", 1)
    entry = with_matrix(trained, draws=20, seed=5).summary["solvers"]["exact"]
    assert entry["matches_reference"] is entry["distance"] is entry["variance_ratio"] is None
    assert "has not converged" in entry["verdict"]
    assert "R-hat" in caplog.text


def test_the_sparse_reference_states_its_limits(trained):
    with pytest.raises(uqdiff.UqdiffError, match="positive noise"):
        with_matrix(trained, set={"task.noise": 0})
    large = SparsePosterior(Sparse((1, 128, 128), SparseConfig()), ParallelBeam(128, 4), 0.1)
    assert "limit for the sparse posterior is 4096" in large.why_unknown


@pytest.fixture
def lesions():
    background = Mixture((1, 8, 8), MixtureConfig(components=1, rank=1))
    background.means[:] = torch.randn(64, generator=torch.Generator().manual_seed(0)) / 4
    config = LesionConfig(
        contrast=0.12, centres=((0.3, 0.3), (0.4, 0.5), (0.7, 0.7)), radius=1 / 8, cut_off=3
    )
    return Lesions(background, config).double()


def lesion_posterior(prior, a, y, noise):
    """Each pattern's probability, and the posterior's mean, by dense Gaussian algebra."""
    u = dense(prior.to_dct, 8)
    cov, means = u.T @ torch.diag(prior.residual) @ u, prior.means @ u
    gram = a @ cov @ a.T + noise**2 * torch.eye(len(a))
    present = torch.tensor(list(product((0.0, 1.0), repeat=3))).double()
    chance = (0.25 * present + 0.75 * (1 - present)).prod(1)
    weights = (chance.log() + MultivariateNormal(means @ a.T, gram).log_prob(y)).softmax(0)
    return weights @ present, weights @ (means + (y - means @ a.T) @ gram.inverse() @ a @ cov)


@pytest.mark.parametrize("sigma", [0.02, 0.2, 3.0])
def test_the_lesion_denoiser_is_the_posterior_mean(lesions, sigma):
    x = lesions.sample(rows(1)) + sigma * rows(1, 1).normal(lesions.shape)
    _, mean = lesion_posterior(lesions, torch.eye(64).double(), x.flatten(), sigma)
    torch.testing.assert_close(lesions(x, sigma).flatten(), mean, rtol=1e-5, atol=1e-5)


def test_lesion_probabilities_are_those_of_brute_force_and_of_the_draws(lesions):
    operator = ParallelBeam(8, 2)
    y = operator.forward(lesions.sample(rows(1, 2)))[0] + Normal(0.0, NOISE).icdf(
        torch.linspace(0.1, 0.9, 24)
    )
    expected, _ = lesion_posterior(lesions, dense(operator.forward, 8), y, NOISE)
    reference = LesionPosterior(lesions, operator, NOISE)
    found = reference.marginals(y)
    assert ((expected > 0.1) & (expected < 0.9)).any()
    torch.testing.assert_close(found.lesions, expected, rtol=1e-4, atol=1e-5)
    draws = reference.sample(y.expand(4000, -1), rows(4000))
    read = found.reader.in_units(0.5, 0.5).probabilities(0.5 + 0.5 * draws)
    torch.testing.assert_close(read.mean(0), expected, rtol=0, atol=4 * 0.5 / 4000**0.5)
