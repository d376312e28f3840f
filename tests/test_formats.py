"""What each format stored still opens. `formats/<version>` is made from phantoms and never changes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import uqdiff
from uqdiff import load_prior
from uqdiff.reporting.results import open_results
from uqdiff.support.errors import UqdiffError

FIRST = Path(__file__).parent / "formats" / "1"


@pytest.mark.parametrize(("kind", "recorded"), [("mixture", 5.956091), ("unet", 0.010866)])
def test_a_stored_prior_denoises_as_it_did(kind, recorded):
    x = torch.linspace(-1, 1, 64).view(1, 1, 8, 8)
    assert (load_prior(FIRST / kind)(x, 0.5) - x / 2).norm().item() == pytest.approx(recorded, rel=1e-2)


def test_a_stored_run_opens_and_scores_as_it_did():
    run = uqdiff.load_run(shutil.copytree(FIRST / "run", "run"))
    stored = run.summary["solvers"]["ddrm"]
    assert run.samples("ddrm", 0).var(0, ddof=1).mean() == pytest.approx(stored["pixel_variance"], rel=1e-4)
    assert run.truth(0).shape == (1, 8, 8)
    assert len(run.boxes(0)) == 1
    (result,) = open_results([run.path])  # it has no maps, so it is scored again
    for key in ("psnr_mean", "box_psnr", "variance_ratio", "var_null"):
        assert result.entries["ddrm"][key] == pytest.approx(stored[key], rel=1e-4)


def test_a_newer_format_is_refused():
    manifest = Path(shutil.copytree(FIRST / "run", "run"), "manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(UqdiffError, match="Upgrade"):
        uqdiff.load_run("run")


def test_a_calibration_of_format_1_still_applies():
    """Its draws have the deviation 0.1 in every pixel, and a scale of 1.1 times that."""
    file = Path(__file__).parent / "formats" / "calibration-1.json"
    samples = np.linspace(0, 1, 64).reshape(8, 8) + 0.1 * np.array([-1, 0, 1]).reshape(1, 3, 1, 1)
    lower, upper = uqdiff.score(samples=samples, calibration=file).interval("draws", 0)
    factor = json.loads(file.read_text())["factors"]["darkest quarter"]
    assert (upper - lower)[0, 0] == pytest.approx(2 * factor * 0.11, rel=1e-3)
