"""The guarantee over patients, and the readings of regions, on numbers whose answers are known."""

import math

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from uqdiff.conformal.pixels import Reconstruction
from uqdiff.conformal.regions import read_regions
from uqdiff.conformal.risk import Risk, patients_needed
from uqdiff.conformal.setup import ranges_of, shift, shift_statistics
from uqdiff.domains import CT
from uqdiff.regions import Region

SPLITS, PATIENTS, SLICES, PIXELS = 400, 6, 20, 30


def factor_of(units, level):
    risk = Risk()
    for scores in units:
        risk.add_patient(scores)
    return risk.factor(level)


def test_the_guarantee_holds_over_patients_and_fails_over_slices():
    """Each patient's errors have their own size, which all their slices share."""
    rng = np.random.default_rng(0)
    new_sizes = np.exp(scipy.stats.norm.ppf((np.arange(500) + 0.5) / 500))
    coverages = {"patients": [], "slices": []}
    for _ in range(SPLITS):
        sizes = np.exp(rng.standard_normal((PATIENTS, 1, 1)))
        scores = abs(sizes * rng.standard_normal((PATIENTS, SLICES, PIXELS)))
        for unit, units in {"patients": scores, "slices": scores.reshape(-1, PIXELS)}.items():
            coverages[unit].append(np.mean(2 * scipy.stats.norm.cdf(factor_of(units, 0.85) / new_sizes) - 1))
    means = {unit: np.mean(values) for unit, values in coverages.items()}
    errors = {unit: scipy.stats.sem(values) for unit, values in coverages.items()}
    assert 0.85 + 3 * errors["patients"] < means["patients"] < 0.85 + 1 / PATIENTS
    assert means["slices"] < 0.85 - 3 * errors["slices"]


@given(st.integers(0, 999), st.integers(1, 30), st.floats(0.5, 0.95))
def test_the_factor_is_the_least_that_meets_the_bound(seed, patients, level):
    rng = np.random.default_rng(seed)
    units = [rng.exponential(size=rng.integers(1, 40)) for _ in range(patients)]

    def bound(factor):
        return (sum(np.mean(scores > factor) for scores in units) + 1) / (patients + 1)

    factor = factor_of(units, level)
    assert (factor is None) == (patients < patients_needed(level))
    if factor:
        assert bound(factor) <= 1 - level + 1e-9
        assert bound(factor / 1.004) > 1 - level


def test_how_many_patients_a_level_needs():
    assert [*map(patients_needed, (0.5, 0.8, 0.9, 0.95, 0.99))] == [1, 4, 9, 19, 99]


def in_data_units(hu):
    return (np.asarray(hu, float) + 1000) / 2000


def test_tissues_come_from_the_mean():
    mean = in_data_units([[[-990, -800, 40, 700]]])
    groups = Reconstruction(mean, np.ones_like(mean), CT()).groups
    assert {name: int(mask.argmax()) for name, mask in groups.items()} == {
        "air": 0,
        "lung": 1,
        "soft tissue": 2,
        "bone": 3,
    }


def test_a_region_is_read_off_each_draw():
    """The pixels of each draw move together, so the mean's deviation is not that of independent pixels."""
    hu, levels = np.full((4, 1, 12, 12), -800.0), [-600, -200, -100, 100]
    hu[:, 0, 4:6, 3:6] = np.reshape(levels, (4, 1, 1))
    draws = torch.from_numpy(in_data_units(hu))
    found = Reconstruction(draws.mean(0).numpy(), draws.var(0).numpy(), CT())
    region = Region.of_box("lesion", (3, 4, 6, 6), (12, 12))
    (reading,) = read_regions([region], draws.split(3), draws[1], found, threshold=-500)
    mean, area = reading.quantities["mean"], reading.quantities["area"]
    assert (mean.estimate, mean.deviation, mean.truth) == pytest.approx((-200, np.std(levels, ddof=1), -200))
    assert (area.estimate, area.truth) == pytest.approx((4.5, 6))
    assert reading.contrasts == pytest.approx(np.add(levels, 800))


@given(st.lists(st.floats(0, 9), min_size=4, max_size=4))
def test_a_box_keeps_its_area_and_survives_json(ends):
    (xmin, xmax), (ymin, ymax) = sorted(ends[:2]), sorted(ends[2:])
    region = Region.of_box("box", (xmin, ymin, xmax, ymax), (9, 9))
    assert region.size == pytest.approx((xmax - xmin) * (ymax - ymin), abs=1e-9)
    assert np.allclose(Region.from_json(region.as_json()).weights, region.weights, atol=1e-3)


def test_a_like_scan_seldom_gets_a_warning_and_a_noisier_one_does():
    rng = np.random.default_rng(0)

    def scan(noise=0.02):
        mean = 0.4 + math.exp(0.2 * rng.normal()) * noise * rng.standard_normal((1, 8, 8))
        return shift_statistics(Reconstruction(mean, np.full_like(mean, 1e-4), CT()), misfit=1.0)

    ranges = ranges_of([scan() for _ in range(24)])
    assert np.mean([bool(shift(scan(), ranges)) for _ in range(200)]) < 0.03
    assert "the contrast is" in shift(scan(noise=0.2), ranges)[0]
