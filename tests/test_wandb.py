import json

import h5py
import numpy as np
import pytest
from PIL import Image
from wandb_files import history

from uqdiff.cli import main
from uqdiff.commands.workspace import build_workspace
from uqdiff.reporting.wandb import client, effective, without_paths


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


@pytest.mark.parametrize(
    ("flag", "variable", "mode"),
    [
        (None, "", "offline"),
        (None, "shared", "offline"),
        (None, "online", "online"),
        (None, "disabled", "disabled"),
        ("offline", "online", "offline"),
        ("online", "offline", "online"),
    ],
)
def test_only_the_flag_or_the_variable_goes_online(monkeypatch, flag, variable, mode):
    monkeypatch.setenv("WANDB_MODE", variable)
    assert effective(flag) == mode


def test_crash_reports_are_off(monkeypatch):
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    assert not client().env.error_reporting_enabled()


def test_settings_lose_their_paths():
    paths = ["/home/doe/w.pt", "scans/doe", r"C:\scans", "doe.pt", "doe.py:Net"]
    others = ["fan", "built-in chest", 0.5, "1.5", None]
    assert without_paths({"own": paths + others}) == {"own": ["(a path)"] * len(paths) + others}


def test_a_resumed_evaluation_keeps_one_run_for_each_solver(ct):
    def folders():
        return sorted(path.name for path in run.path.glob("wandb/offline-run-*"))

    options = {"wandb": "offline", "solver": "diffpir,ddrm"}
    run = ct(**options)
    first = folders()
    ct(**options)
    assert folders() == first
    ct(**options, draws=8)
    assert sorted(name.split("-")[3] for name in folders()) == sorted(name.split("-")[3] for name in first)
    a, b = (dict(history(run.path / "wandb" / name)) for name in folders())
    assert a["draws"] == b["draws"] == 8
    assert a.keys() == b.keys()


@pytest.mark.pictures
def test_every_panel_of_the_workspace_names_a_logged_key(ct):
    (folder,) = ct(wandb="offline").path.glob("wandb/offline-run-*")
    logged = {key.split(".")[0] for key, _ in history(folder)}
    workspace, named = build_workspace("someone"), []
    for panel in (panel for section in workspace.sections for panel in section.panels):
        own = [*getattr(panel, "metrics", []), *getattr(panel, "media_keys", [])]
        own += [getattr(panel, name) for name in ("x", "y", "table_name") if hasattr(panel, name)]
        assert own
        named += [getattr(key, "name", key) for key in own]
    assert {"results", "psnr_mean", "pixel_variance", "variance_map/case0"} <= set(named) <= logged
    assert "variance_map/case0" in json.dumps(workspace._to_model().model_dump(mode="json"))


def test_saving_the_workspace_needs_a_login(monkeypatch, capsys):
    monkeypatch.setattr("wandb.login", lambda **options: False)
    assert main(["workspace", "someone"]) == 1
    assert "wandb login" in capsys.readouterr().err
