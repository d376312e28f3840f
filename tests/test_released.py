"""The first release's commands give its draws and summaries, and its runs go on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import released
import torch
from safetensors.torch import load_file
from stored import chunk_times, draws, same

import uqdiff

FIRST = Path(__file__).parent / "formats" / "1"
PINS = json.loads((FIRST / "pins.json").read_text())


@pytest.fixture(autouse=True)
def _inputs(_in_empty_folder):
    shutil.copytree(FIRST, ".", dirs_exist_ok=True)
    released.write_inputs()


def assert_holds(new, old, corrected, where=""):
    """`new` has every key of `old`, with the same value up to rounding, but for those that were wrong."""
    if isinstance(old, dict):
        for key, value in old.items():
            if key in corrected:
                continue
            assert_holds(new[key], value, corrected, f"{where}.{key}")
    elif isinstance(old, list):
        for index, pair in enumerate(zip(new, old, strict=True)):
            assert_holds(*pair, corrected, f"{where}[{index}]")
    elif isinstance(old, float):
        if ".intervals." in where and "_std" in where:  # that release let a deviation's interval go below 0
            old = max(old, 0)
        counts_pixels = "coverage" in where or "conformal" in where or "ause" in where
        assert new == pytest.approx(old, rel=5e-3, abs=0.03 if counts_pixels else 1e-5), where
    else:
        assert new == old, where


# The changelog's steps. MRI's draws are now 0 outside the coil maps, which no step undoes.
OLD_DEFAULTS = {"a sinogram": {"task.grid_error": 0}, "tumour phantoms": {"task.finer": 1}}


@pytest.mark.parametrize("name", [name for name in PINS if name != "knee phantoms"])
def test_a_command_gives_what_it_gave(name):
    options = (released.EVALUATIONS | released.UNNAMED).get(name)
    if name in OLD_DEFAULTS:
        options = options | {"set": OLD_DEFAULTS[name]}
    new = released.pinned(uqdiff.evaluate(**options) if options else uqdiff.score("draws.npz"))
    for label, values in PINS[name]["draws"].items():
        np.testing.assert_allclose(new["draws"][label], values, rtol=1e-3, atol=1e-3, err_msg=label)
    # That release's verdict saw too little, and it counted a tie as covered. Only the scored draws have ties.
    left_out = {"format", "data", "verdict" if options else "coverage_curve"}
    assert_holds(new["summary"], PINS[name]["summary"], left_out)


@pytest.mark.parametrize("name", ["scans_run", "toy_run"])
def test_a_stored_run_resumes_and_takes_more_draws_and_solvers(name):
    options = released.STORED_RUNS[name]
    next(Path(name, "draws", "exact").iterdir()).unlink()
    before = chunk_times(name)
    grown = uqdiff.evaluate(**options | {"draws": 5}, out=name)
    fresh = uqdiff.evaluate(**options | {"draws": 5}, out="fresh")
    assert before.items() < chunk_times(name).items()
    for solver in ("ddrm", "exact"):
        same(draws(grown, solver), draws(fresh, solver))
    settings = {key: value for key, value in options["set"].items() if key.startswith("task.")}
    joined = uqdiff.evaluate(**options | {"solver": "ddnm", "set": settings}, out=name)
    assert joined.solvers == ["ddrm", "ddnm"]


@pytest.mark.parametrize("folder", ["training", "afresh"])
def test_training_gives_the_weights_that_it_gave_also_from_a_stored_checkpoint(folder):
    new = load_file(uqdiff.train(**released.TRAINING, steps=8, out=folder) / "weights.safetensors")
    old = load_file("trained/weights.safetensors")
    # Adam turns rounding into whole steps in weights that have no effect, so the last layer is compared.
    last = "unet.conv_out.weight"
    torch.testing.assert_close(new[last], old[last], rtol=0, atol=0.01 * float(old[last].abs().max()))


@pytest.mark.parametrize("name", ["scans_run", "toy_run"])
def test_a_stored_run_gains_cases_and_is_repeated_from_its_manifest_alone(name):
    stored, before = draws(uqdiff.load_run(name), "ddrm"), chunk_times(name)
    same(draws(uqdiff.rerun(name), "ddrm"), stored)
    grown = uqdiff.evaluate(out=name, cases=6, draws=4)
    assert before.items() < chunk_times(name).items()
    np.testing.assert_array_equal(draws(grown, "ddrm")[: len(stored), :3], stored)
    same(draws(uqdiff.rerun(name, out="again"), "ddrm"), draws(grown, "ddrm"))
    assert grown.summary["solvers"]["ddrm"]["scored_cases"] == 6


def test_a_stored_plug_in_is_drawn_again_since_its_code_was_not_recorded(caplog):
    stored = draws(uqdiff.load_run("plugin_run"), "noise")
    same(draws(uqdiff.evaluate(**released.STORED_RUNS["plugin_run"], out="plugin_run"), "noise"), stored)
    assert "drawn again" in caplog.text
    np.testing.assert_array_equal(draws(uqdiff.load_run("plugin_run/superseded/1"), "noise"), stored)
