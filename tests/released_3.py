"""The script that recorded tests/formats/3, and the inputs of its commands. What it wrote never changes.

Run it in an empty folder, with release 0.3 on the path: python tests/released_3.py tests/formats/3
"""

import shutil
import sys
from pathlib import Path

import numpy as np

import uqdiff

COMMON = {"task": "ct", "prior": "prior", "draws": 3, "tv": False, "wandb": "disabled"}
SCAN = {"task.views": 6, "task.finer": 2, "solver.steps": 8}
NEW = COMMON | {"solver": "ddrm", "data": "new", "cases": 1, "calibration": "calibration.json", "set": SCAN}


def write_inputs():
    """The values are whole numbers, so their hashes are the same on any machine."""
    y, x = 2 * np.mgrid[:32, :32] - 31
    for number, folder in enumerate(["seen"] * 6 + ["known"] * 4 + ["new"]):
        hu = np.where(x**2 + 2 * y**2 < 900, 40, -1000)
        hu[(abs(x) - 14) ** 2 + y**2 < 110 + 5 * (number % 4)] = -850
        hu += (np.arange(32 * 32) ** 2 % (31 + 2 * number)).reshape(32, 32)
        Path(folder).mkdir(exist_ok=True)
        np.savez(f"{folder}/{number}.npz", hu=hu[None], z_mm=[0], pixel_mm=11, patient_id=f"MRN{number}")
    Path("box.yaml").write_text("- {name: lesion, box: [4, 7, 5, 8]}\n")


def record(target):
    write_inputs()
    small = {"model.components": 1, "model.rank": 2}
    uqdiff.train(task="ct", data="seen", model="mixture", size=16, set=small, out="prior", wandb="disabled")
    lesions = SCAN | {"task.lesion_mm": [25]}
    uqdiff.evaluate(**COMMON, solver="ddrm", data="known", cases=4, set=lesions, out="lesion_run")
    uqdiff.calibrate("lesion_run", level=0.75, out="calibration.json")
    uqdiff.evaluate(**NEW, roi="box.yaml", out="region_run")
    uqdiff.evaluate(**COMMON, solver="adaptive", data="new", cases=1, set=SCAN, out="adaptive_run")
    for name in ("prior", "lesion_run", "region_run", "adaptive_run"):
        shutil.copytree(name, target / name, ignore=shutil.ignore_patterns(".*", "*.png", "figures"))
    shutil.copy("calibration.json", target)
    for file in target.rglob("*.json"):  # as if the project had been there
        file.write_text(file.read_text().replace(str(Path.cwd().resolve()), "/project"))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
