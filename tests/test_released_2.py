"""Release 0.2's names, arguments, and flags hold, and what it stored is used as it is."""

import json
import shutil
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import released_2 as released
from stored import chunk_times, draws, same

import uqdiff
from uqdiff.support.fingerprint import fingerprint

SECOND = Path(__file__).parent / "formats" / "2"
PINS = json.loads((SECOND / "pins.json").read_text())
same_interpreter = pytest.mark.skipif(
    released.canary() != PINS["canary"], reason="this Python or PyTorch gives all code other fingerprints"
)


@pytest.fixture(autouse=True)
def _inputs(_in_empty_folder):
    shutil.copytree(SECOND, ".", dirs_exist_ok=True)
    released.write_inputs()


def test_every_public_name_keeps_its_arguments_in_their_places():
    for name, arguments in PINS["arguments"].items():
        today = released.arguments_of(item := resolve_name(name))
        assert all(place in (None, today[argument]) for argument, place in arguments.items()), name
        assert all(hasattr(item, member) for member in PINS["members"][name]), name


@pytest.mark.parametrize("command", released.COMMANDS)
def test_every_flag_is_still_there(command):
    assert set(PINS["flags"][command]) <= set(released.flags_of(command))


def test_public_classes_and_functions_keep_their_fingerprints_wherever_they_move():
    assert {name: fingerprint(resolve_name(name), name) for name in PINS["names"]} == PINS["names"]


@same_interpreter
@pytest.mark.parametrize("name", released.STORED_RUNS)
def test_a_stored_run_is_reused_and_gives_its_figures(name):
    stored, before = uqdiff.load_run(name).summary["solvers"], chunk_times(name)
    for options in (released.STORED_RUNS[name], {}):  # its code is imported once it has been named
        run = uqdiff.evaluate(**options, out=name)
        assert chunk_times(name) == before
        for label, entry in stored.items():
            today = run.summary["solvers"][label]
            for key in ("crps", "pixel_variance", "calibrated_coverage", "score_ksd"):
                assert today[key] == (entry[key] and pytest.approx(entry[key], rel=1e-3)), key
            assert [region["mean"]["estimate"] for region in today["regions"]] == [
                pytest.approx(region["mean"]["estimate"], rel=1e-3) for region in entry["regions"]
            ]
    same(draws(again := uqdiff.rerun(name), label), draws(run, label))
    assert len(again.summary["solvers"][label]["regions"]) == len(entry["regions"])
    assert bool(again.summary["solvers"][label]["calibration"]) == bool(entry["calibration"])


@same_interpreter
def test_a_stored_calibration_applies_to_new_draws():
    stored = uqdiff.evaluate(**released.STORED_RUNS["new"], out="new").interval("wider", 0)
    fresh = uqdiff.evaluate(**released.STORED_RUNS["new"] | {"roi": None}, out="fresh").interval("wider", 0)
    np.testing.assert_allclose(fresh, stored, atol=1e-3)


@same_interpreter
def test_a_stored_benchmark_is_reused_and_takes_another_solver():
    stored, before = json.loads(Path("card/benchmark.json").read_text()), chunk_times("card")
    with released.small_suite():
        uqdiff.benchmark(**released.BENCHMARK)
        assert chunk_times("card") == before
        today = uqdiff.benchmark("ddnm", out="card")
    assert list(today["solvers"]) == [*stored["solvers"], "ddnm"]
    for label, entry in stored["solvers"].items():
        now, then = (one["exams"]["gaussian"] for one in (today["solvers"][label], entry))
        assert now["distance"] >= 0.999 * then["distance"]  # it is the largest of more statistics now
        for key in ("variance_ratio", "misfit"):
            assert now["parts"]["gaussian"][key] == pytest.approx(then["parts"]["gaussian"][key], rel=1e-3)
