"""Which choices of the patch network matter. Each variant undoes one, and is scored by its denoising.

    python -m benchmarks.patch DATA [--steps 500] [--out priors/variants]

DATA holds CT scans at 256 px, as for train.py. The score is the PSNR on its validation patients.
"""

import argparse
from pathlib import Path

import torch

import uqdiff
from benchmarks.common import prepare
from uqdiff.datamodules import LIDCDataModule
from uqdiff.domains import CT
from uqdiff.priors.prior import Prior

LEVELS = (0.02, 0.1, 0.4, 1.5)  # of the noise, in the prior's units
VARIANTS = {
    "as it is": [],
    "another seed": ["seed=1"],
    "Adam for Muon": ["train.muon=false"],
    "no augmentation": ["train.augment=false"],
    "interpolated slices": ["data.slice_mm=1"],
    "no detail channel": ["model.detail=false"],
    "EDM's loss weights": ["model.balanced=false"],
}


@torch.no_grad()
def denoising_psnr(prior: Prior, images: torch.Tensor) -> list[float]:
    """Every prior gets the same noise."""
    clean, generator = prior.domain.to_prior(images), torch.Generator().manual_seed(0)
    errors = (prior(clean + s * torch.randn(clean.shape, generator=generator), s) - clean for s in LEVELS)
    return [float(-10 * (prior.domain.scale * error).square().mean().log10()) for error in errors]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--out", type=Path, default=Path("priors", "variants"))
    options = parser.parse_args()
    images = LIDCDataModule(options.data, 256, CT(slice_mm=None)).validation_set.evenly(12)
    common = {"task": "ct", "model": "patch", "size": 256, "data": options.data, "steps": options.steps}
    print(f"| Variant | {' | '.join(f'σ = {level}' for level in LEVELS)} |")
    for number, (name, changes) in enumerate(VARIANTS.items()):
        folder = uqdiff.train(**common, set=["train.precision=bf16", *changes], out=options.out / str(number))
        scores = denoising_psnr(uqdiff.load_prior(folder), images)
        print(f"| {name} | {' | '.join(f'{score:.2f}' for score in scores)} |", flush=True)


if __name__ == "__main__":
    prepare()
    main()
