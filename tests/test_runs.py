import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from wandb_files import history

from uqdiff.errors import UqdiffError
from uqdiff.files import claimed
from uqdiff.rng import Rng


def draws(run, solver="diffpir"):
    return np.stack([run.samples(solver, case) for case in range(run.cases)])


def same(a, b):
    np.testing.assert_allclose(a, b, atol=1e-4, rtol=0)


def chunk_times(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("draws/*/*.h5")}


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


def test_a_damaged_chunk_is_named_and_redrawn_alone(ct):
    first = draws(ct())
    path = next(Path("run/draws/diffpir").glob("cases1*"))
    raw = bytearray(path.read_bytes())
    raw[raw.index(first[1, 0].tobytes()[:64])] ^= 1
    path.write_bytes(raw)
    with pytest.raises(UqdiffError, match=f"{path.name} is damaged"):
        ct()
    path.unlink()
    same(draws(ct()), first)


def test_two_commands_cannot_share_a_folder(ct):
    with claimed(Path("run")), pytest.raises(UqdiffError, match="Another command"):
        ct()


def test_draws_that_would_not_fit_on_the_disk_are_refused(ct, monkeypatch):
    import shutil

    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(UqdiffError, match="free"):
        ct()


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


@pytest.mark.pictures
def test_a_solver_that_always_diverges_leaves_strict_json(ct):
    run = ct(solver=Unsteady(below=99), cases=1)
    entry = json.loads((run.path / "summary.json").read_text(), parse_constant=pytest.fail)["solvers"][
        "unsteady"
    ]
    assert (entry["verdict"], entry["failed_draws"], entry["psnr_mean"]) == ("diverged", 5, None)


def command(prior, *more):
    options = (
        f"--task ct_ood --solver diffpir --cases 2 --draws 200 --set task.views=5 --prior {prior}".split()
    )
    return [sys.executable, str(ROOT / "evaluate.py"), *options, "--out", "stopped", *more]


def test_a_kill_or_ctrl_c_loses_only_the_chunk_in_progress(ct, mixtures):
    kept = {}
    for sent in (signal.SIGKILL, signal.SIGINT):
        process = subprocess.Popen(
            command(mixtures("ct"), "--batch", "2"),
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )
        while len(chunk_times("stopped")) <= len(kept) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(sent)
        errors = process.communicate()[1]
        assert kept.items() < chunk_times("stopped").items()
        kept = chunk_times("stopped")
    assert process.returncode == 130
    assert "resume" in errors
    assert "Traceback" not in errors
    assert len(kept) < 20
    same(draws(ct(out="stopped", draws=200)), draws(ct(draws=200)))
    assert kept.items() <= chunk_times("stopped").items()


def test_two_processes_give_the_same_draws(ct):
    options = {
        "solver": "diffpir,dps",
        "cases": 3,
        "set": {"solvers.dps.zeta": 0.001, "solvers.dps.steps": 30},
    }
    alone, shared = ct(**options), ct(**options, out="shared", devices=2)
    for solver in ("diffpir", "dps"):
        same(draws(shared, solver), draws(alone, solver))
    next(Path("shared/draws/dps").iterdir()).unlink()  # fewer chunks left than processes
    same(draws(ct(**options, out="shared", devices=2), "dps"), draws(alone, "dps"))


@pytest.mark.pictures
def test_psnr_and_the_variance_map_come_back_from_wandb(ct):
    from matplotlib import colormaps

    run = ct(wandb="offline", cases=1)
    (folder,) = run.path.glob("wandb/offline-run-*")
    logged = dict(history(folder))
    assert logged["psnr_mean"] == run.summary["solvers"]["diffpir"]["psnr_mean"]
    assert Image.open(folder / "files" / logged["panel/case0.path"]).width > 800
    picture = np.asarray(Image.open(folder / "files" / logged["variance_map/case0.path"]))[
        ::16, ::16, None, :3
    ]
    shades = np.abs(picture - 255 * colormaps["magma"](np.arange(256))[:, :3]).sum(3).argmin(2)
    variance = run.samples("diffpir", 0).var(0, ddof=1)[0]
    assert np.corrcoef(shades.ravel(), np.sqrt(variance).ravel())[0, 1] > 0.99
    with h5py.File(run.path / "maps" / "diffpir.h5") as maps:
        np.testing.assert_allclose(maps["variance"][0, 0], variance, rtol=1e-3)


def test_a_wandb_failure_costs_no_result(ct, monkeypatch, caplog):
    monkeypatch.setattr("wandb.init", lambda **options: 1 / 0)
    assert ct(wandb="offline").summary["solvers"]["diffpir"]["psnr_mean"] > 10
    assert "W&B logging failed" in caplog.text


def test_without_a_login_wandb_logs_offline(ct, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name in ("WANDB_MODE", "WANDB_API_KEY")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("wandb.login", lambda **options: False)
    assert list(ct().path.glob("wandb/offline-run-*"))


@given(st.lists(st.integers(1, 700), min_size=1, max_size=6))
def test_a_stream_does_not_depend_on_how_it_is_read(counts):
    rng = Rng(3, [(0, 1), (5, 7)])
    pieces = torch.cat([rng.normal([count]) for count in counts], dim=1)
    assert torch.equal(pieces[1], Rng(3, [(5, 7)]).normal([sum(counts)])[0])


def test_streams_are_independent():
    x = Rng(0, [(case, draw) for case in range(10) for draw in range(10)]).normal([10_000])
    assert (torch.corrcoef(x) - torch.eye(100)).abs().max() < 5 / 100
