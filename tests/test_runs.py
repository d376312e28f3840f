import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from stored import chunk_times, draws, same

from uqdiff.reporting.figures.panels import SpreadPanel
from uqdiff.rng import Rng
from uqdiff.runs.store import Store
from uqdiff.support.errors import UqdiffError


def test_the_batch_size_changes_no_draw_and_the_seed_changes_all(ct):
    first = draws(ct())
    same(draws(ct(out="b", batch=3)), first)
    assert np.abs(draws(ct(out="c", seed=1)) - first).max((2, 3, 4)).min() > 0.01
    assert np.abs(np.diff(first, axis=1)).max((2, 3, 4)).min() > 0.01


def test_more_draws_and_solvers_join_the_run_without_redrawing(ct):
    path = ct(out=None).path
    before = chunk_times(path)
    grown = ct(out=None, draws=27, solver="DiffPIR,DD-RM")
    assert grown.path == path
    assert list(grown.summary["solvers"]) == grown.solvers == ["diffpir", "ddrm"]
    assert before.items() <= chunk_times(path).items()
    same(draws(grown), draws(ct(draws=27)))
    assert draws(ct(out=None, draws=3)).shape[1] == 3
    assert ct(out=None, set={"solver.steps": 7}).path != path


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed was 0, now 1"),
        ({"set": {"task.noise": 0.1}}, "task.noise"),
        ({"set": {"solver.steps": 7}}, "steps"),
    ],
)
def test_a_change_that_would_alter_draws_is_refused(ct, change, named):
    before = chunk_times(ct().path)
    with pytest.raises(UqdiffError, match=f"{named}.*--out"):
        ct(**change)
    assert chunk_times("run") == before


class Unsteady:
    """Every draw whose first number is low diverges, to infinity or only far away."""

    def __init__(self, below=-0.5):
        self.below = below

    def sample(self, denoiser, problem, rng):
        x = rng.normal(problem.shape)
        first = x[:, :1, :1, :1]
        return torch.where(first < self.below, torch.where(first < -1, torch.inf, 1e9), x)


def test_diverged_draws_are_counted_and_left_out(ct, caplog):
    run = ct(solver=Unsteady(), draws=20)
    samples, entry = draws(run, "unsteady"), run.summary["solvers"]["unsteady"]
    failed = np.isnan(samples).all((2, 3, 4))
    assert 0 < failed.sum() == entry["failed_draws"]
    assert f"{failed.sum()} of 40 draws diverged" in caplog.text
    assert entry["pixel_variance"] == pytest.approx(np.nanvar(samples, axis=1, ddof=1).mean(), rel=1e-5)


def test_a_pictured_draw_has_the_number_under_which_it_is_stored(ct):
    run = ct(solver=Unsteady(below=0), cases=1, draws=12)
    samples = run.samples("unsteady", 0)
    numbers = np.flatnonzero(np.isfinite(samples).all((1, 2, 3)))[:3]
    assert numbers[-1] > 3  # some draws before it diverged
    cells = list(SpreadPanel(Store(run.path), run.summary, 0).solvers["unsteady"].values())[-3:]
    for cell, number in zip(cells, numbers, strict=True):
        assert cell.title == f"draw {number}"
        np.testing.assert_allclose(cell.values, 2000 * samples[number] - 1000, atol=0.01)


@pytest.mark.pictures
def test_a_solver_that_always_diverges_leaves_strict_json(ct):
    run = ct(solver=Unsteady(below=99), cases=1)
    entry = json.loads((run.path / "summary.json").read_text(), parse_constant=pytest.fail)["solvers"][
        "unsteady"
    ]
    assert (entry["verdict"], entry["failed_draws"], entry["psnr_mean"]) == ("diverged", 5, None)


@given(st.lists(st.integers(1, 700), min_size=1, max_size=6))
def test_a_stream_does_not_depend_on_how_it_is_read(counts):
    rng = Rng(3, [(0, 1), (5, 7)])
    pieces = torch.cat([rng.normal([count]) for count in counts], dim=1)
    assert torch.equal(pieces[1], Rng(3, [(5, 7)]).normal([sum(counts)])[0])


def test_streams_are_independent():
    x = Rng(0, [(case, draw) for case in range(10) for draw in range(10)]).normal([10_000])
    assert (torch.corrcoef(x) - torch.eye(100)).abs().max() < 5 / 100
