"""How much of a region's contrast was measured, and how much the prior supplied (Bhadra et al., 2021)."""

import torch
from torch import Tensor

from uqdiff.intervals.regions import contrast_weights
from uqdiff.metrics.ensemble import Ensemble
from uqdiff.places import Region

_BAND = 32  # neighbouring singular directions, over which the images' spread is averaged


def measured_part(ensemble: Ensemble) -> Tensor | None:
    """Project the draws' mean [C, H, W] on the measured directions. This needs the operator's spectral form.

    A direction counts as measured if its noise is below the RMS size of the draws along its band.
    """
    spectral, observation = ensemble.target.spectral, ensemble.target.case.observation
    if spectral is None or observation is None:
        return None
    along, order = ensemble.moments(spectral.vt), spectral.s.argsort(descending=True)
    energy, is_measured = along.mean**2 + along.variance, torch.zeros_like(spectral.s, dtype=torch.bool)
    for band in order.split(_BAND):
        is_measured[band] = observation.sigma_y / spectral.s[band] < energy[band].mean().sqrt()
    return spectral.v((along.mean * is_measured)[None])[0]


def measured_contrast(region: Region, ensemble: Ensemble, measured: Tensor) -> float:
    """Return the part of the region's contrast that lies in `measured`, in the domain's physical unit.

    For MRI that is the part in phase with the mean, since the magnitude is not linear.
    """
    domain = ensemble.target.domain
    with torch.inference_mode(False):
        _, part = torch.autograd.functional.jvp(domain.view, ensemble.values.mean.clone(), measured.clone())
    return domain.physical_scale * float((part.nan_to_num().mean(0).numpy() * contrast_weights(region)).sum())
