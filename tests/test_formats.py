"""What each format stored still opens. `formats/<version>` is made from phantoms and never changes."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import uqdiff
from uqdiff import load_prior
from uqdiff.report.results import open_results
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
