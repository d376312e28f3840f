"""Phase retrieval of scikit-image's photographs with DAPS and a trained network.

python -m benchmarks.phase [--prior google/ddpm-cifar10-32] [--cases 3] [--ode-steps 5]
"""

import argparse
from pathlib import Path

from PIL import Image
from skimage import data

import uqdiff
from benchmarks.common import prepare

if __name__ == "__main__":
    prepare()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prior", default="google/ddpm-cifar10-32")
    parser.add_argument("--cases", type=int, default=3)
    parser.add_argument("--ode-steps", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("runs", "phase"))
    options = parser.parse_args()
    (photos := options.out / "photos").mkdir(parents=True, exist_ok=True)
    for name in ("astronaut", "chelsea", "coffee"):
        Image.fromarray(getattr(data, name)()).save(photos / f"{name}.png")
    run = uqdiff.evaluate(
        task="phase_retrieval",
        prior=options.prior,
        data=photos,
        solver="daps",
        cases=options.cases,
        draws=4,
        set={"solver.ode_steps": options.ode_steps},
        out=options.out / "run",
    )
    shown = ["case", "psnr_max", "psnr_mean", "upright_share", "rotated_share", "stuck_share", "misfit"]
    print(run.to_dataframe(per_case=True)[shown].round(2).to_string(index=False))
