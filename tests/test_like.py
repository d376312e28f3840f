"""A calibration carries over to a real scanner, and is refused wherever its guarantee would be void."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import uqdiff
from uqdiff import UqdiffError
from uqdiff.operators import ParallelBeam
from uqdiff.runs.store import Store
from uqdiff.tasks.ct.measured import evenly

ANGLES, FIELD, NOISE = np.arange(0, 180.0, 3), 400, 0.004
SCANNER = {"task.field_of_view": FIELD, "task.bin_mm": 12.5, "task.views": 12}


def patient(seed, side_mm, pixels=64):
    """One slice in HU, of a patient whose size in millimetres depends only on the seed."""
    rng, (y, x) = np.random.default_rng(seed), ((np.mgrid[:pixels, :pixels] + 0.5) / pixels - 0.5) * side_mm
    hu = np.where(np.hypot(x / rng.uniform(120, 145), y / 105) < 1, 40.0, -1000)
    hu[np.hypot((abs(x) - 60) / 40, y / rng.uniform(50, 75)) < 1] = -800
    return hu + rng.normal(0, 8, hu.shape) * (hu > -1000)


def write_patients(folder, seeds, slices=1):
    Path(folder).mkdir()
    for seed in seeds:
        hu = patient(seed, 320) + np.random.default_rng(seed).integers(0, 3, (slices, 64, 64))
        np.savez(f"{folder}/p{seed}.npz", hu=hu.astype(np.int16), z_mm=np.arange(slices), pixel_mm=5.0)


def write_scans(path, seeds, noise=NOISE, angles=ANGLES, **more):
    """Scan patients on a grid four times as fine as the solver's. Returns their true images."""
    images = torch.from_numpy(np.stack([(patient(seed, FIELD) + 1000) / 2000 for seed in seeds]))[:, None]
    scanner = ParallelBeam(64, angles.tolist(), field_of_view=FIELD, bins=48, bin_mm=12.5, attenuation=0.04)
    clean = scanner.forward(images).reshape(len(seeds), len(angles), 48).numpy()
    np.savez(
        path, sinogram=clean + np.random.default_rng(0).normal(0, noise, clean.shape), angles=angles, **more
    )
    return torch.nn.functional.avg_pool2d(images, 4).numpy()


def denoise(x, sigma):
    return (x + 0.4) / (1 + 6 * sigma.view(-1, 1, 1, 1) ** 2) - 0.4


def evaluate(out, settings=None, task="ct_measured", **options):
    usual = {"prior.shape": [1, 16, 16], "solver.steps": 8} | (SCANNER if task == "ct_measured" else {})
    options = {"solver": "ddrm", "prior": denoise, "draws": 4} | options
    return uqdiff.evaluate(task=task, out=out, set=usual | (settings or {}), **options)


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    folder = tmp_path_factory.mktemp("like")
    write_patients(folder / "patients", range(12))
    write_scans(folder / "example.npz", [50])
    run = evaluate(folder / "run", like=folder / "example.npz", data=folder / "patients", cases=12)
    return run, uqdiff.calibrate(run, level=0.8)


def test_patients_keep_their_size_in_the_scanners_field(known):
    store = Store(known[0].path)
    wanted = write_scans("same.npz", [int(store.patients[0][1:])])[0]
    assert store.pixel_mm(0) == pytest.approx(FIELD / 16)
    assert abs(known[0].truth(0) - wanted).mean() < 0.004


def test_it_holds_on_that_scanners_measurements_and_says_what_noise_it_took(known, caplog):
    truths = write_scans("scans.npz", range(100, 108))
    run = evaluate("run", measurement="scans.npz", calibration=known[1])
    bounds = np.array([run.interval("ddrm", case) for case in range(8)])
    assert 0.8 < np.mean((bounds[:, 0] <= truths) & (truths <= bounds[:, 1])) < 0.93
    assert "for the error of the pixel grid" in caplog.text
    levels = []
    for one in (known[0], run):
        with h5py.File(one.path / "cases.h5") as file:
            levels.append(np.median([case["sigma_y"][()] for case in file.values()]))
    assert levels[1] == pytest.approx(levels[0], rel=0.1)


@pytest.mark.parametrize(
    ("scan", "settings", "message"),
    [
        ({}, {"task.views": 10}, "^The number of views is 10 here, and 12 in the calibration"),
        ({"angles": ANGLES + 1}, {}, "^The angle of view 0 is 1.0° here, and 0.0° in"),
        ({}, {"task.field_of_view": 420}, "^task.field_of_view is 420.0 here, and 400.0 in"),
        ({}, {"task.air": 0.1}, "^task.air is 0.1 here"),
        ({}, {"task.hardening": 0.1}, "^task.hardening is 0.1 here"),
        ({"weights": np.ones((1, 60, 48))}, {}, "^Whether the bins have weights is True here"),
        ({"noise": 1.0}, {}, "^The noise level is 0.[6-9].* here"),
    ],
)
def test_another_scanner_is_refused_and_the_message_begins_with_the_difference(
    known, scan, settings, message
):
    write_scans("other.npz", [100], **scan)
    with pytest.raises(UqdiffError, match=message):
        evaluate("run", settings, measurement="other.npz", calibration=known[1])
    assert not Path("run").exists()


def test_every_case_is_compared_and_somewhat_more_noise_withholds_its_bounds(known):
    level = json.loads(known[1].read_text())["traits"]["the noise level"][0]
    scans = []
    for noise in (NOISE, 2.5 * level, 30 * level):
        write_scans("one.npz", [100], noise)
        scans.append(np.load("one.npz")["sinogram"][0])
    np.savez("scans.npz", sinogram=scans, angles=ANGLES)
    with pytest.raises(UqdiffError, match=r"^The noise level"):
        evaluate("run", measurement="scans.npz", calibration=known[1])
    run = evaluate("run", measurement="scans.npz", calibration=known[1], cases=2)
    unlike = run.summary["solvers"]["ddrm"]["calibration"]["unlike_cases"]
    assert [case for case, reasons in unlike.items() if "the noise level" in str(reasons)] == ["1"]


def test_draws_that_were_made_without_the_grid_error_are_not_given_bounds(known):
    write_scans("scan.npz", [100])
    evaluate("run", {"task.held_out": 0}, measurement="scan.npz")
    with pytest.raises(UqdiffError, match="lacks the calibration's grid error"):
        evaluate("run", measurement="scan.npz", calibration=known[1])


def test_a_scale_that_was_made_up_refuses_no_scan_and_weights_are_simulated(known):
    weights = np.tile(np.linspace(0.5, 2, 48), (1, 60, 1))
    weights[..., 7] = 0
    for seed in (50, 51):
        write_scans(f"{seed}.npz", [seed], weights=weights)
    unscaled = {"task.field_of_view": None, "task.bin_mm": None}
    run = evaluate("known", unscaled, like="50.npz", data=known[0].path.with_name("patients"), cases=3)
    new = evaluate("new", unscaled, measurement="51.npz", calibration=uqdiff.calibrate(run, level=0.6))
    assert new.summary["settings"]["task"]["bin_mm"] != run.summary["settings"]["task"]["bin_mm"]
    assert new.summary["solvers"]["ddrm"]["calibration"]


def test_like_lends_coils_and_another_number_of_them_is_refused(mixtures):
    def write(name, coils):
        rng = np.random.default_rng(coils)
        maps = np.exp(2j * np.pi * rng.random((coils, 1, 1))) * np.ones((16, 16)) / coils**0.5
        image = np.fft.ifftshift(maps * (patient(0, 400, 16) + 1000) / 1000, (1, 2))
        kspace = np.fft.fftshift(np.fft.fft2(image, norm="ortho"), (1, 2)) * (np.arange(16) % 4 != 1)
        np.savez(name, kspace=kspace, coil_maps=maps)

    write("two.npz", 2)
    write("three.npz", 3)
    common = {"task": "mri_x4", "prior": mixtures("mri"), "solver": "diffpir", "draws": 2}
    common["set"] = {"solver.steps": 3, "task.noise": 0.01}
    file = uqdiff.calibrate(uqdiff.evaluate(like="two.npz", cases=2, out="known", **common), level=0.6)
    run = uqdiff.evaluate(measurement="two.npz", calibration=file, out="new", **common)
    with pytest.raises(UqdiffError, match="the calibration's were synthetic"):
        run.interval("diffpir", 0)
    with pytest.raises(UqdiffError, match=r"^The number of coils is 3 here, and 2 in"):
        uqdiff.evaluate(measurement="three.npz", calibration=file, out="other", **common)


@given(st.sampled_from([180, 360]), st.integers(2, 40), st.integers(2, 9), st.booleans(), st.floats(-90, 90))
def test_a_subset_of_views_has_the_steps_of_a_simulation(turn, count, every, repeats_first, start):
    angles = round(start) + turn * np.arange(count * every + repeats_first) / (count * every)
    if turn == 180 or np.ptp(angles) > 180:
        chosen = angles[evenly(np.ones(len(angles), bool), angles, count)]
        assert chosen == pytest.approx(round(start) + turn * np.arange(count) / count)


@pytest.mark.parametrize("cut", [np.s_[9:12], np.s_[15:17]])
def test_slices_that_were_cut_from_a_calibration_patient_are_refused(cut):
    write_patients("known", range(2), slices=21)
    file = uqdiff.calibrate(evaluate("run", task="ct", data="known", cases=2), level=0.6)
    hu = np.load("known/p1.npz")["hu"][cut]
    np.savez("lesion.npz", hu=hu, z_mm=np.arange(len(hu)), pixel_mm=5.0)
    with pytest.raises(UqdiffError, match=r"fitted on the patients of [12] of these cases"):
        evaluate("new", task="ct", data="lesion.npz", cases=1, calibration=file)


@pytest.mark.parametrize("version", [1, 2])
def test_an_edited_calibration_is_refused_and_one_that_was_only_saved_again_is_not(known, version):
    stored = json.loads(known[1].read_text()) | {"format": version}
    write_scans("scan.npz", [100])
    edits = [{"level": 0.7}, {"factors": dict([*stored["factors"].items()][1:])}]
    for edit in edits + [{"grid_error": 1.0}] * (version == 2):
        Path("edited.json").write_text(json.dumps(stored | edit))
        with pytest.raises(UqdiffError, match="is damaged"):
            evaluate("run", measurement="scan.npz", calibration="edited.json")
    text = json.dumps(stored, sort_keys=True, indent=4).replace("400.0", "400").replace("\n", "\r\n")
    Path("saved.json").write_bytes(text.encode("utf-8-sig"))
    assert evaluate("run", measurement="scan.npz", calibration="saved.json").interval("ddrm", 0)
