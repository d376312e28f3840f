"""Right and wrong samplers on a 25-pixel Gaussian problem, whose posterior is dense algebra."""

import numpy as np
import pytest
import scipy.stats
import torch

import uqdiff
from uqdiff.domains import Plain
from uqdiff.metrics.ensemble import Moments
from uqdiff.metrics.features import misfits
from uqdiff.metrics.ranks import rank_tests, truth_ranks
from uqdiff.metrics.target import Target
from uqdiff.noise import Gaussian
from uqdiff.observation import Case, Observation
from uqdiff.operators.matrix import Matrix
from uqdiff.solvers.diffpir import DiffPIR
from uqdiff.support.errors import UqdiffError

NOISE = 0.3
GRID = np.stack(np.mgrid[:5, :5], -1).reshape(25, 2)
PRIOR = np.exp(-np.linalg.norm(GRID[:, None] - GRID, axis=2) / 2)
A = np.random.default_rng(0).standard_normal((10, 25)) / 5
GAIN = PRIOR @ A.T @ np.linalg.inv(A @ PRIOR @ A.T + NOISE**2 * np.eye(10))
OPERATOR = Matrix(torch.from_numpy(A), (1, 5, 5))


def experiment(sampler, seed, cases=20, draws=100):
    rng = np.random.default_rng(seed)
    truth = rng.multivariate_normal(np.zeros(25), PRIOR, cases)
    y = truth @ A.T + NOISE * rng.standard_normal((cases, 10))
    mean, r = (
        (y @ GAIN.T)[:, None],
        rng.multivariate_normal(np.zeros(25), PRIOR - GAIN @ A @ PRIOR, (cases, draws)),
    )
    samples = {
        "exact": mean + r,
        "narrow": mean + 0.8 * r,
        "wide": mean + 1.25 * r,
        "half": mean + 0.5 * r,
        "shuffled": mean + rng.permuted(r, axis=1),
        "lockstep": mean + np.sort(r, axis=1),
        "blind": rng.multivariate_normal(np.zeros(25), PRIOR, (cases, draws)),
    }[sampler]
    return {
        "samples": samples.reshape(cases, draws, 5, 5),
        "truth": truth.reshape(cases, 5, 5),
        "measurements": y,
    }


def p_value(sampler, seed):
    ranks, ties = [], np.random.default_rng([seed, 1])
    for samples, truth, y in zip(*map(torch.from_numpy, experiment(sampler, seed).values()), strict=True):
        baseline = (torch.from_numpy(np.linalg.pinv(A)) @ y).view(1, 5, 5)
        target, moments = (
            Target(Case(0, Observation(OPERATOR, Gaussian(NOISE), y), truth[None]), Plain(), baseline),
            Moments(),
        )
        moments.update(samples[:, None])
        found = truth_ranks(
            samples[:, None].split(60),
            moments.count,
            moments.mean,
            misfits(samples[:, None], target),
            target,
            ties,
        )
        ranks.append({f"rank_{test}": rank for test, rank in found.items()})
    return rank_tests(ranks)[0]


def test_the_exact_sampler_is_rejected_no_more_often_than_the_level():
    assert sum(p_value("exact", seed) < 0.05 for seed in range(200)) <= scipy.stats.binom.ppf(0.99, 200, 0.05)


@pytest.mark.parametrize("sampler", ["narrow", "wide", "shuffled", "lockstep", "blind"])
def test_wrong_samplers_are_rejected(sampler):
    assert sum(p_value(sampler, seed) < 0.05 for seed in range(20)) >= 17


def scored(sampler, name=None, cases=60, **changes):
    arrays = experiment(sampler, 1, cases) | {"operator": A, "noise": NOISE} | changes
    np.savez(name or f"{sampler}.npz", **{key: value for key, value in arrays.items() if value is not None})
    return uqdiff.score(name or f"{sampler}.npz", out="run")


def test_verdicts_say_which_way_a_sampler_fails():
    expected = {
        "exact": "no miscalibration found",
        "half": "too narrow: 0.2",
        "wide": "too wide: 1.",
        "shuffled": "wrong correlations: the draws vary too roughly",
        "blind": "underfits the measurement",
    }
    entries = [scored(sampler) for sampler in expected][-1].summary["solvers"]
    for sampler, words in expected.items():
        assert words in entries[sampler]["verdict"]
    assert entries["exact"]["spread_over_error"] == pytest.approx(1, abs=0.2)
    assert entries["blind"]["coverage"] == pytest.approx(0.946, abs=0.04)  # coverage alone would pass it
    assert entries["half"]["conformal_scale"] == pytest.approx(2, rel=0.15)
    assert entries["half"]["conformal_coverage"] == pytest.approx(0.95, abs=0.04)
    best = min(entries, key=lambda sampler: entries[sampler]["crps"])
    assert best in ("exact", "shuffled")  # these two have equal marginals


def test_few_cases_are_never_a_pass():
    assert scored("exact", cases=4).summary["solvers"]["exact"]["verdict"] == "too few cases to tell"


def test_score_keeps_the_draws_and_names_them_after_the_file():
    run = scored("exact", "my $draws$ v2.npz", cases=3, measurements=None, operator=None, noise=None)
    entry = run.summary["solvers"]["my $draws$ v2"]
    np.testing.assert_allclose(
        run.samples("my $draws$ v2", 2)[:, 0], experiment("exact", 1, 3)["samples"][2], rtol=1e-6
    )
    assert entry["psnr_mean"] is entry["var_null"] is None
    assert set(entry["rank_tests"]) == {"spread", "roughness"}


@pytest.mark.pictures
def test_score_gives_psnr_with_a_data_range():
    truth = np.full((1, 12, 12), 100.0)
    np.savez("draws.npz", samples=np.stack([truth + 2.55, truth - 2.55], 1), truth=truth, data_range=255)
    run = uqdiff.score("draws.npz")
    assert run.summary["solvers"]["draws"]["psnr_mean"] == pytest.approx(40, abs=1e-3)
    assert (run.path / "figures" / "panel_case0.png").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"samples": np.zeros((3, 1, 5, 5))}, "K = 1"),
        ({"samples": np.zeros((3, 4, 5, 4))}, r"\[3, 4, 5, 4\] and \[3, 5, 5\]"),
        ({"samples": np.full((3, 4, 5, 5), np.nan)}, "Every draw in exact.npz holds NaN"),
        ({"samples": np.zeros((3, 4, 5, 5), complex)}, "real and imaginary"),
        ({"samples": np.array([{}])}, "Python objects"),
        ({"truth": None}, "no `truth`"),
        ({"noise": None}, "no `noise`"),
        ({"operator": A.T}, r"\[measurements, 25\]"),
        ({"data_range": 1}, "Shift it"),
        ({"datarange": 1}, "Did you mean data_range"),
    ],
)
def test_a_bad_file_gets_a_clear_error(changes, message):
    with pytest.raises(UqdiffError, match=message):
        scored("exact", cases=3, **changes)


def test_one_runaway_draw_is_not_put_down_to_too_few_draws():
    class Runaway(DiffPIR):
        def sample(self, denoiser, problem, rng):
            x = super().sample(denoiser, problem, rng)
            x[0] += 100
            return x

    run = uqdiff.evaluate(task="toy_null", solver=Runaway(), cases=4, draws=20, batch=80)
    (entry,) = run.summary["solvers"].values()
    assert entry["variance_ratio"] < 3 * entry["variance_ratio_error"]  # it inflates the error as well
    assert entry["matches_reference"] is False
    assert "case 0 has" in entry["verdict"]
