import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from stored import case_arrays

import uqdiff
from uqdiff.metrics import pixels
from uqdiff.metrics.ensemble import Moments
from uqdiff.metrics.significance import intervals
from uqdiff.metrics.table import METRICS
from uqdiff.operators.ct import ParallelBeam


def recomputed(samples, truth, data_range, boxes, seen):
    """One case's figures, from [K, H, W] and [H, W]. The spread is judged on the pixels `seen`."""

    def psnr(image, region=np.s_[:, :]):
        return peak_signal_noise_ratio(
            truth[region], image.clip(0, data_range)[region], data_range=data_range
        )

    options = {
        "data_range": data_range,
        "gaussian_weights": True,
        "sigma": 1.5,
        "use_sample_covariance": False,
    }
    ssims = [structural_similarity(truth, image.clip(0, data_range), **options) for image in samples]
    mean, variance, k = samples.mean(0), samples.var(0, ddof=1), len(samples)
    apart = np.abs(samples[:, None] - samples)
    figures = {
        "psnr_of_mean": psnr(mean),
        "rmse": np.sqrt(((samples - truth) ** 2).mean((1, 2))).mean(),
        "rmse_of_mean": np.sqrt(((mean - truth) ** 2).mean()),
        "pixel_variance": variance[seen].mean(),
        "coverage": (np.abs(mean - truth) <= 1.96 * np.sqrt(variance))[seen].mean(),
        "interval_width": (2 * 1.96 * np.sqrt(variance))[seen].mean(),
        "crps": np.abs(samples - truth)[:, seen].mean() - apart[..., seen].mean() * k / (k - 1) / 2,
    }
    for name, values in (("psnr", [psnr(image) for image in samples]), ("ssim", ssims)):
        figures |= {
            f"{name}_mean": np.mean(values),
            f"{name}_std": np.std(values, ddof=1),
            f"{name}_max": max(values),
        }
    for xmin, ymin, xmax, ymax in boxes:
        box = np.s_[ymin:ymax, xmin:xmax]
        figures |= {
            "box_psnr": np.mean([psnr(image, box) for image in samples]),
            "box_variance": variance[box].mean(),
        }
    return figures


@pytest.mark.parametrize("task", ["ct_ood", "mri_x4", "scatter_180"])
def test_the_summary_follows_from_the_stored_draws(mixtures, task):
    modality = task.split("_")[0]
    run = uqdiff.evaluate(task=task, prior=mixtures(modality), solver="diffpir", cases=2, draws=23)
    cases = []
    for case in range(2):
        samples, truth = run.samples("diffpir", case).astype(np.float64), run.truth(case).astype(np.float64)
        assert samples.shape == (23, 1 + (modality == "mri"), 16, 16)
        if modality == "mri":
            samples, truth = (
                np.linalg.norm(samples, axis=1, keepdims=True),
                np.linalg.norm(truth, axis=0)[None],
            )
        maps = case_arrays(run, case).get("coil_maps", np.ones((1, 16, 16)))
        data_range = truth.max() if modality == "mri" else 1
        cases.append(recomputed(samples[:, 0], truth[0], data_range, run.boxes(case), maps.any(0)))
    entry = run.summary["solvers"]["diffpir"]
    assert ("box_psnr" in cases[0]) == (task == "ct_ood") == (entry["box_psnr"] is not None)
    for name in cases[0]:
        expected, rounding = np.mean([case[name] for case in cases]), 1e-6 * ("ssim" in name)  # float32
        assert entry[name] == pytest.approx(expected, rel=1e-5, abs=rounding), name


def test_subspace_variances_measurements_and_baseline_follow_from_a_dense_matrix(ct):
    run, operator = ct(set={"task.finer": 1}), ParallelBeam(16, 5)
    matrix = operator.forward(torch.eye(256).double().view(-1, 1, 16, 16)).T.numpy()
    _, s, vt = np.linalg.svd(matrix)
    rank, entry = (s > 1e-4 * s[0]).sum(), run.summary["solvers"]["diffpir"]
    variances = np.mean(
        [(run.samples("diffpir", case).reshape(5, -1) @ vt.T).var(0, ddof=1) for case in range(2)], 0
    )
    assert entry["var_observed"] == pytest.approx(variances[:rank].mean(), rel=1e-5)
    assert entry["var_null"] == pytest.approx(variances[rank:].mean(), rel=1e-5)
    y = np.stack([case_arrays(run, case)["measurement"] for case in (0, 1)])
    noise = y - np.stack([run.truth(case).ravel() for case in range(2)]) @ matrix.T
    assert noise.std() == pytest.approx(0.01, rel=4 / math.sqrt(2 * noise.size))
    fbp = operator.fbp(torch.from_numpy(y)).numpy().clip(0, 1)
    expected = np.mean(
        [
            peak_signal_noise_ratio(run.truth(case), fbp[case].astype(np.float32), data_range=1)
            for case in (0, 1)
        ]
    )
    assert run.summary["baseline"]["psnr"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("task", ["ct", "mri_x8", "scatter_360"])
def test_the_exact_sampler_sits_on_the_noise_floor(mixtures, task):
    prior = mixtures(task.split("_")[0])
    run = uqdiff.evaluate(
        task=task, prior=prior, solver="exact", cases=6, draws=200, set={"task.truth": "prior"}
    )
    entry = run.summary["solvers"]["exact"]
    assert entry["variance_ratio"] == pytest.approx(1, abs=4 * entry["variance_ratio_error"])
    assert entry["variance_ratio_error"] < 0.02
    assert entry["variance_map_error"] == pytest.approx(math.sqrt(2 / 199), rel=0.25)
    assert entry["mean_error"] == pytest.approx(math.sqrt(1 / 200), rel=0.25)
    assert entry["coverage"] == pytest.approx(0.95, abs=0.04)
    assert entry["verdict"] == "matches the exact posterior"
    assert run.summary["synthetic"]


@given(st.lists(st.integers(1, 5), min_size=2, max_size=6))
def test_moments_do_not_depend_on_the_pieces(sizes):
    x, moments = (
        1e6 + torch.randn(sum(sizes), 3, generator=torch.Generator().manual_seed(0)).double(),
        Moments(),
    )
    for piece in x.split(sizes):
        moments.update(piece)
    torch.testing.assert_close((moments.mean, moments.variance), (x.mean(0), x.var(0)))


def test_crps_and_the_coverage_curve_of_exact_gaussian_draws(monkeypatch):
    monkeypatch.setattr(pixels, "_SORTED_VALUES", 50_000)  # several passes
    x = torch.randn(10, 40_000, generator=torch.Generator().manual_seed(0)).double()
    order = pixels.order_statistics(x[1:].split(4), 9, x[0])
    assert order.crps == pytest.approx(1 / math.sqrt(math.pi), abs=4 * 0.45 / 200)
    np.testing.assert_allclose(order.coverage, order.expected_coverage, atol=4 * 0.5 / 200)
    assert order.expected_coverage[-1] == pytest.approx(0.8)
    assert pixels.expected_coverage(100) == pytest.approx(0.946, abs=5e-4)


def test_ause_is_zero_for_the_right_order_only():
    error = torch.tensor([1.0, 2.0, 6.0])
    assert pixels.ause(error**2, error) == 0
    assert pixels.ause(-error, error) == pytest.approx(((6 - 1) + (4 - 1.5) + 0) / 3 / 3)


def test_intervals_hold_their_level_when_slices_of_a_patient_are_alike():
    rng, patients, hits = np.random.default_rng(0), [f"p{i // 5}" for i in range(20)], 0
    for _ in range(400):
        values = 30 + rng.standard_normal(4).repeat(5) + 0.1 * rng.standard_normal(20)
        low, high = intervals([{"psnr_mean": v} for v in values], patients, [METRICS["psnr_mean"]], rng)[
            "psnr_mean"
        ]
        hits += low < 30 < high
    assert hits / 400 == pytest.approx(0.95, abs=4 * math.sqrt(0.95 * 0.05 / 400))
    assert intervals([{"rmse": 1.0}, {"rmse": 2.0}], ["p", "p"], [METRICS["rmse"]], rng) == {}
