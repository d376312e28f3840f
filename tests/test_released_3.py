"""What release 0.3 stored opens whole."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import released_3 as released
from stored import chunk_times, table_of_regions

import uqdiff
from uqdiff import UqdiffError


@pytest.fixture(autouse=True)
def _inputs(_in_empty_folder):
    shutil.copytree(Path(__file__).parent / "formats" / "3", ".", dirs_exist_ok=True)
    released.write_inputs()


@pytest.mark.parametrize("name", ["lesion_run", "region_run", "adaptive_run"])
def test_a_run_opens_and_is_scored_again_from_its_own_draws(name):
    stored, before = json.loads(Path(name, "summary.json").read_text()), chunk_times(name)
    run, ((label, entry),) = uqdiff.load_run(name), stored["solvers"].items()
    assert run.summary == stored
    with h5py.File(f"{name}/maps/{label}.h5") as maps:
        np.testing.assert_allclose(run.samples(label, 0).mean(0), maps["mean"][0], atol=1e-6)
    passed_on = [*uqdiff.report(name, tables_only=True).rglob("*"), *uqdiff.export(name).rglob("*")]
    assert not [
        file for file in passed_on if "MRN" in file.name or (file.is_file() and b"MRN" in file.read_bytes())
    ]
    if label == "adaptive":  # it is no longer built in
        with pytest.raises(UqdiffError, match="not continued"):
            uqdiff.evaluate(out=name)
    today = uqdiff.evaluate(out=name, solver="ddrm").summary["solvers"][label]
    assert (today["crps"], today["psnr_of_mean"]) == pytest.approx((entry["crps"], entry["psnr_of_mean"]))
    assert before.items() <= chunk_times(name).items()


def test_a_report_withholds_the_interval_of_an_old_region():
    mean = uqdiff.load_run("region_run").summary["solvers"]["ddrm"]["regions"][0]["mean"]
    table = table_of_regions("region_run")
    assert f"{mean['estimate']:.4g}" in table
    assert f"{mean['high']:.4g}" not in table
    assert "withheld" in table


def test_a_calibration_gives_the_same_bounds_for_pixels_and_none_for_regions():
    fresh = uqdiff.evaluate(**released.NEW, roi="box.yaml")
    stored = uqdiff.load_run("region_run").interval("ddrm", 0)
    np.testing.assert_allclose(fresh.interval("ddrm", 0), stored, atol=1e-3)
    assert "older than release 0.4" in fresh.summary["solvers"]["ddrm"]["regions"][0]["mean"]["withheld"]


@pytest.mark.parametrize(("patient", "message"), [("MRN6", "fitted on"), (None, "trained")])
def test_a_calibration_and_a_prior_still_know_their_patients_by_id(patient, message):
    patient = patient or uqdiff.load_prior("prior").patients["training"][0]
    np.savez("new/10.npz", **{**np.load("new/10.npz"), "patient_id": patient})
    with pytest.raises(UqdiffError, match=message):
        uqdiff.evaluate(**released.NEW)
