"""A Gaussian mixture whose denoiser is exact.

Component k is x = mu_k + W_k a + e, with a ~ N(0, I) and e ~ N(0, R). R is shared, and diagonal in the
orthonormal 2-D DCT basis. All parameters are kept in that basis, flattened to n = C * H * W values.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.fft
import torch
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2
from scipy.ndimage import uniform_filter
from torch import Tensor

from uqdiff.domains import Shape
from uqdiff.priors.base import KnownModel
from uqdiff.rng import Purpose, Rng, stream
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import Count, settings

_CACHED_LEVELS = 2048
_CLUSTERING_DIMENSIONS = 32
_SMALLEST_RESIDUAL = 1e-6
_LEAST_PATIENTS = 3  # of a component; the mean and the axis of two slices give both back exactly


@settings
class MixtureConfig:
    """The size of a `Mixture`.

    Args:
        components: The number of Gaussians.
        rank: The number of principal directions that each keeps.
    """

    components: Count = 8
    rank: Count = 48


def pick(weights: Tensor, uniform: Tensor) -> Tensor:
    """Return one-hot rows [B, K], chosen with probabilities `weights` by the numbers `uniform` [B]."""
    index = (weights.cumsum(1)[:, :-1] < uniform[:, None]).sum(1, keepdim=True)
    return torch.zeros_like(weights).scatter(1, index, 1.0)


class Mixture(KnownModel):
    """A Gaussian mixture, whose denoiser and posterior are exact. `fit_mixture` makes one from images.

    Args:
        shape: The [C, H, W] of its square images.
        config: Its size.
    """

    kind = "mixture"
    config: MixtureConfig
    log_weights: Tensor  # [K]
    means: Tensor  # [K, n]
    factors: Tensor  # [K, rank, n], the rows of W_k^T
    residual: Tensor  # [n], the diagonal of R
    basis: Tensor  # [H, H]

    def __init__(self, shape: Shape, config: MixtureConfig) -> None:
        super().__init__(shape, config)
        n = int(np.prod(shape))
        self.register_buffer("log_weights", torch.zeros(config.components))
        self.register_buffer("means", torch.zeros(config.components, n))
        self.register_buffer("factors", torch.zeros(config.components, config.rank, n))
        self.register_buffer("residual", torch.ones(n))
        basis = scipy.fft.dct(np.eye(shape[-1]), axis=0, norm="ortho")
        self.register_buffer("basis", torch.from_numpy(basis).float(), persistent=False)
        self._levels: dict[tuple[float, torch.dtype, torch.device], tuple[Tensor, Tensor, Tensor]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_levels": {}}

    def to_dct(self, x: Tensor) -> Tensor:
        basis = self.basis.to(x.dtype)
        return (basis @ x @ basis.T).flatten(1)

    def from_dct(self, coefficients: Tensor) -> Tensor:
        basis = self.basis.to(coefficients.dtype)
        return basis.T @ coefficients.reshape(-1, *self.shape) @ basis

    def sample(self, rng: Rng) -> Tensor:
        """Draw one image [B, C, H, W] for each stream of `rng`, in the prior's units."""
        uniform, a, e = rng.uniform(), rng.normal([self.config.rank]), rng.normal(self.residual.shape)
        picked = pick(self.log_weights.to(a).softmax(0).expand(len(a), -1), uniform)
        low_rank = (picked[..., None] * a[:, None]).flatten(1) @ self.factors.to(a).flatten(0, 1)
        return self.from_dct(picked @ self.means.to(a) + low_rank + self.residual.to(a).sqrt() * e)

    def forward(self, x: Tensor, sigma: float) -> Tensor:
        """With d = 1 / (R + sigma²), Woodbury's identity gives each component in O(n * rank)."""
        inverse, projected_means, constant = self._level(sigma)
        d = 1 / (self.residual + sigma**2)
        c = self.to_dct(x)
        factors = self.factors.flatten(0, 1)
        t = ((d * c) @ factors.T).view(len(x), *projected_means.shape) - projected_means  # W^T d (x - mu)
        a = torch.einsum("krs,bks->bkr", inverse, t)
        # x^T d x is the same in all components, so the responsibilities do without it.
        responsibility = (constant + (d * c) @ self.means.T + (t * a).sum(-1) / 2).softmax(-1)
        centre = responsibility @ self.means + (responsibility[..., None] * a).flatten(1) @ factors
        return self.from_dct(centre + self.residual * d * (c - centre))

    def _level(self, sigma: float) -> tuple[Tensor, Tensor, Tensor]:
        """Return each component's M^-1, where M = I + W^T d W, its W^T d mu, and its constant log weight."""
        key = (sigma, self.means.dtype, self.means.device)
        if key not in self._levels:
            if len(self._levels) >= _CACHED_LEVELS:
                self._levels.clear()
            factors, means = self.factors.double(), self.means.double()
            d = 1 / (self.residual.double() + sigma**2)
            weighted = factors * d
            m = weighted @ factors.mT + torch.eye(self.config.rank, device=d.device)
            constant = self.log_weights - (means.square() @ d + m.logdet()) / 2
            projected_means = (weighted @ means[..., None])[..., 0]
            like = self.means
            inverse = torch.linalg.inv_ex(m)[0]
            self._levels[key] = inverse.to(like), projected_means.to(like), constant.to(like)
        return self._levels[key]


def fit_mixture(
    training: Tensor,
    held_out: Tensor,
    config: MixtureConfig,
    seed: int,
    patients: Sequence[str] | None = None,
) -> Mixture:
    """Fit a `Mixture` to images. It may get fewer components than `config` asks for.

    A component that one patient dominates would show that patient's slice, so it is merged with the nearest.

    Args:
        training: Square images [N, C, H, W], in the prior's units.
        held_out: Other patients' images [M, C, H, W], which give the residual variance. On the training
            images that would come out too small, and the prior too sure of itself.
        config: The mixture's size.
        seed: The seed of the clustering.
        patients: Whose each training image is. By default each is another patient's.
    """
    owners = np.arange(len(training)) if patients is None else np.asarray(patients)
    if len(set(owners)) < _LEAST_PATIENTS:
        raise UqdiffError(
            f"A mixture of fewer than {_LEAST_PATIENTS} training patients would show their slices, and there "
            f"are {len(set(owners))}. Add patients, or choose another --model."
        )
    shape = tuple(training.shape[1:])
    to_dct = Mixture(shape, MixtureConfig(components=1, rank=1)).to_dct
    x, unseen = to_dct(training.double()), to_dct(held_out.double())
    labels = _without_portraits(x, _cluster(x, config.components, seed), owners)
    clusters = [x[torch.from_numpy(labels == label)] for label in np.unique(labels)]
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


def _cluster(x: Tensor, count: int, seed: int) -> NDArray[Any]:
    centred = x - x.mean(0)
    axes = torch.nn.functional.normalize(_principal_axes(centred, _CLUSTERING_DIMENSIONS), dim=1)
    scores = (centred @ axes.T).numpy()
    count = min(count, len(np.unique(scores.round(6), axis=0)))
    if count < 2:
        return np.zeros(len(x), int)
    with warnings.catch_warnings(action="ignore"):  # of an empty cluster, which is dropped below
        _, labels = kmeans2(scores, count, iter=30, minit="++", seed=stream(seed, Purpose.FIT))
    return np.asarray(labels)


def _without_portraits(x: Tensor, labels: NDArray[Any], owners: NDArray[Any]) -> NDArray[Any]:
    """Merge each cluster that has too few patients, or is mostly of one, with the nearest other."""

    def is_portrait(label: int) -> bool:
        _, counts = np.unique(owners[labels == label], return_counts=True)
        return bool(len(counts) < _LEAST_PATIENTS or 2 * counts.max() > counts.sum())

    while len(present := np.unique(labels)) > 1 and (portraits := [*filter(is_portrait, present)]):
        means = {label: x[torch.from_numpy(labels == label)].mean(0) for label in present}
        smallest = min(portraits, key=lambda label: np.sum(labels == label))
        own = means.pop(smallest)
        nearest = min(means, key=lambda label: float(own.dist(means[label])))
        labels = np.where(labels == smallest, nearest, labels)
    return labels
