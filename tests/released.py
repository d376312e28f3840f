"""Commands whose results are pinned to the first release, and the script that recorded them.

It uses only that release's public API. To record, run it in a folder with that release on the path:
PYTHONPATH=RELEASE python tests/released.py tests/formats/1. What it wrote there never changes.

The inputs are whole numbers, so their hashes, and with them the folder names, are the same on any machine.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import uqdiff

MMPS = {"steps": 24, "cg_steps": 4, "sigma_min": 0.01}  # that release's preset, where today's differs
SHORT = {
    "solvers.dps": {"steps": 10, "zeta": 0.001},
    "solvers.daps.steps": 6,
    "solvers.ddrm.steps": 6,
    "solvers.ddnm.steps": 6,
    "solvers.diffpir.steps": 6,
    "solvers.pnpdm.iterations": 6,
    "solvers.fps": {"steps": 6, "particles": 2},
    "solvers.mcgdiff": {"steps": 6, "particles": 2},
    "solvers.reddiff.steps": 6,
    "solvers.mmps": MMPS | {"steps": 6},
}
CT = {"task": "ct", "prior": "mixture", "data": "scans", "cases": 2, "draws": 3}
DDRM = {"solver": "ddrm", "draws": 3}
EVALUATIONS = {
    "every solver": CT | {"set": SHORT | {"task.views": 3}},
    "slices of one patient": CT | {"solver": "daps", "data": "scans/p0.npz", "cases": 3, "seed": 4},
    "a network": CT | {"prior": "unet", "solver": "mmps,diffpir", "cases": 1, "set": {"solvers.mmps": MMPS}},
    "published settings": CT | {"solver": "ddrm", "preset": "published", "cases": 1},
    "a label": CT | {"solver": "few", "cases": 1, "set": {"solvers.few": {"solver": "ddnm", "steps": 4}}},
    "toy, from its prior": DDRM | {"task": "toy_null", "cases": 3, "set": {"task.truth": "prior"}},
    "scattering": DDRM | {"task": "scatter_180", "prior": "scatter", "data": "pictures.npy", "cases": 2},
    "a sinogram": DDRM | {"task": "ct", "prior": "mixture", "measurement": "sinogram.npz"},
    "a field": DDRM | {"task": "scatter_360", "prior": "scatter", "measurement": "field.npy"},
}
# Their cases are computed in floating point, or they run a user's code, so only their draws are pinned.
UNNAMED = {
    "toy": DDRM | {"cases": 2},
    "tumour phantoms": DDRM | {"task": "ct_ood", "prior": "mixture", "cases": 1},
    "knee phantoms": DDRM | {"task": "mri_x4", "prior": "mri", "cases": 2},
    "a matrix": CT | DDRM | {"task": "custom", "data": "pictures.npy", "operator": "matrix.npy"},
}
STORED_RUNS = {
    "scans_run": CT | DDRM | {"data": "scans/p0.npz", "set": {"task.views": 3, "solver.steps": 9}},
    "toy_run": EVALUATIONS["toy, from its prior"],
    "plugin_run": DDRM | {"solver": "noise.py:Noise", "cases": 1, "set": {"task.truth": "prior"}},
}
TRAINING = {
    "task": "ct",
    "data": "scans",
    "size": 8,
    "set": {
        "model": {"channels": [2], "groups": 1},
        "train": {"batch": 3, "every": 2, "warmup": 6, "decay_after": 5, "preview_images": 0},
    },
}


def write_inputs():
    """Write the files that the commands name into the current folder."""

    def pattern(*shape, period):
        return (np.arange(np.prod(shape)) ** 2 % period).reshape(shape)

    Path("scans").mkdir()
    for patient in range(4):
        hu = 10 * pattern(12, 8, 8, period=101 + 2 * patient) - 600
        np.savez(f"scans/p{patient}.npz", hu=hu, z_mm=np.arange(12.0))
    np.save("pictures.npy", pattern(5, 8, 8, period=251).astype(np.uint8))
    np.save("matrix.npy", np.eye(64)[::3])
    np.savez("sinogram.npz", sinogram=pattern(2, 5, 12, period=7) / 4, angles=np.arange(5) * 30)
    np.save("field.npy", (pattern(3, 10, period=7) + 1j * pattern(3, 10, period=5)) / 4096)
    np.savez("draws.npz", samples=pattern(3, 4, 5, period=17), truth=pattern(3, 5, period=13), data_range=16)
    Path("noise.py").write_text(
        "class Noise:\n    def sample(self, denoiser, problem, rng):\n"
        "        return rng.normal(problem.shape)\n"
    )


def pinned(run):
    """The folder's name, the summary without its times, and a few values of the last case's draws."""
    summary = run.summary | {"version": None}
    for entry in [*summary["solvers"].values(), (summary["exact"] or {}).get("sampler") or {}]:
        entry["seconds"] = None
    draws = {label: run.samples(label, run.cases - 1).ravel()[::13].tolist() for label in run.solvers}
    return {"name": run.path.name, "summary": summary, "draws": draws}


def record(target):
    for kind in ("mixture", "unet"):
        shutil.copytree(target / kind, kind)
    write_inputs()
    for task in ("mri", "scatter"):
        uqdiff.train(
            task=task, model="mixture", size=8, out=task, set={"model": {"components": 2, "rank": 2}}
        )
    pins = {name: pinned(uqdiff.evaluate(**options)) for name, options in (EVALUATIONS | UNNAMED).items()}
    pins["score"] = pinned(uqdiff.score("draws.npz"))
    rounded = json.loads(json.dumps(pins), parse_float=lambda text: float(f"{float(text):.6g}"))
    lines = [f"{json.dumps(name)}: {json.dumps(pin)}" for name, pin in rounded.items()]
    (target / "pins.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for name, options in STORED_RUNS.items():
        uqdiff.evaluate(**options, out=name)
    uqdiff.train(**TRAINING, steps=3, out="training")
    uqdiff.train(**TRAINING, steps=8, out="trained")
    Path("trained/checkpoint.ckpt").unlink()
    derived = shutil.ignore_patterns(".*", "*.png", "figures", "maps", "reference_maps.h5", "summary.json")
    for name in ("mri", "scatter", "training", "trained", *STORED_RUNS):
        shutil.copytree(name, target / name, ignore=derived)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        os.environ.update(WANDB_MODE="disabled", UQDIFF_CACHE="cache")
        record(folder)
