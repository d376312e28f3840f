"""Fit the mixture prior: k-means, a truncated SVD per cluster, and a residual from unseen patients."""

import warnings

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from scipy.ndimage import uniform_filter
from torch import Tensor

from uqdiff.priors.mixture import Mixture, MixtureConfig
from uqdiff.rng import Purpose, stream

_CLUSTERING_DIMENSIONS = 32
_SMALLEST_RESIDUAL = 1e-6


def fit_mixture(training: Tensor, held_out: Tensor, config: MixtureConfig, seed: int) -> Mixture:
    """Fit a `Mixture` to images. It may get fewer components than `config` asks for.

    Args:
        training: Square images [N, C, H, W], in the prior's units.
        held_out: Other patients' images [M, C, H, W], which give the residual variance. On the training
            images that would come out too small, and the prior too sure of itself.
        config: The mixture's size.
        seed: The seed of the clustering.
    """
    shape = tuple(training.shape[1:])
    to_dct = Mixture(shape, MixtureConfig(components=1, rank=1)).to_dct
    x, unseen = to_dct(training.double()), to_dct(held_out.double())
    clusters = _cluster(x, config.components, seed)
    model = Mixture(shape, MixtureConfig(components=len(clusters), rank=config.rank))
    best = torch.full_like(unseen, torch.inf)
    for k, members in enumerate(clusters):
        mean = members.mean(0)
        axes = _principal_axes(members - mean, config.rank)
        model.log_weights[k] = np.log(len(members) / len(x))
        model.means[k] = mean
        model.factors[k, : len(axes)] = axes / np.sqrt(max(len(members) - 1, 1))
        unit = torch.nn.functional.normalize(axes, dim=1)
        rest = unseen - mean - (unseen - mean) @ unit.T @ unit
        best = torch.where(rest.norm(dim=1, keepdim=True) < best.norm(dim=1, keepdim=True), rest, best)
    power = uniform_filter(best.square().mean(0).view(shape).numpy(), size=(1, 3, 3))
    model.residual[:] = torch.from_numpy(power).flatten().clamp(min=_SMALLEST_RESIDUAL)
    return model


def _principal_axes(centred: Tensor, count: int) -> Tensor:
    """Return up to `count` rows of S V^T, found through the Gram matrix of the images."""
    values, vectors = torch.linalg.eigh(centred @ centred.T)
    axes: Tensor = vectors[:, values > 1e-10 * values[-1].clamp(min=1e-10)].flip(1)[:, :count].T @ centred
    return axes


def _cluster(x: Tensor, count: int, seed: int) -> list[Tensor]:
    centred = x - x.mean(0)
    axes = torch.nn.functional.normalize(_principal_axes(centred, _CLUSTERING_DIMENSIONS), dim=1)
    scores = (centred @ axes.T).numpy()
    count = min(count, len(np.unique(scores.round(6), axis=0)))
    if count < 2:
        return [x]
    with warnings.catch_warnings(action="ignore"):  # of an empty cluster, which is dropped below
        _, labels = kmeans2(scores, count, iter=30, minit="++", seed=stream(seed, Purpose.FIT))
    return [x[torch.from_numpy(labels == label)] for label in np.unique(labels)]
