"""Numbers that describe single draws. A solver's draws should give each the mean that the reference's give.

A feature's name is its kind, and for some kinds which one it is: "band 1", "scale 0" and so on. A window is a
square region, whose mean is taken as a reader takes that of a lesion.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from uqdiff.metrics.target import Expected, Profile, Target, over_pieces
from uqdiff.priors.haar import haar_levels, to_haar

BANDS, ZONES = 8, 4
_LEAST_UNEVENNESS = 1e-3
_BATCHES = 20  # of consecutive draws, whose means show the error of a Markov chain
_QUARTILE_DRAWS = 400  # of the reference's, from which the quartiles of window means are taken
_PEAK_SHARE = 0.05  # of the reference's draws have a spot that counts as standing out
_LARGEST_Z = 3  # in a third moment, so that one rare value cannot decide it
_LEAST_IN_BAND = 16  # directions, where parts are pooled
_FINE_LEVELS = 3  # of the Haar transform, which stay apart where parts are pooled
SIDES = (2, 3, 5, 7, 10, 14)  # in pixels
_MOST_POSITIONS = 64  # along one axis; in a larger image the windows lie further apart
_CLIP = 1.5  # interquartile ranges, which is two standard deviations of a Gaussian


def features_of(
    pieces: Iterable[Tensor], centre: Tensor, factor: float, target: Target, profile: Profile | None
) -> dict[str, Tensor]:
    """Return each feature [K] of the draws in `pieces`.

    A variance is taken about `centre`, and multiplied by `factor`.
    """

    def of_piece(draws: Tensor) -> dict[str, Tensor]:
        variances = variances_by_part(draws - centre, target)
        found = {name: factor * values + target.resolution for name, values in variances.items()}
        return found | _shapes(draws, target, profile)

    features = over_pieces(map(of_piece, pieces))
    sizes = features["variance"].log()
    # The small number keeps the ratio sound where all draws are equal.
    return features | {"evenness": (sizes - sizes.mean()).abs() * factor + _LEAST_UNEVENNESS}


def make_profile(pieces: list[Tensor], target: Target) -> Profile:
    """Describe the reference by its own draws.

    The peak and the skews look where the first half of these draws tells them to. That would flatter the
    first half, so the second alone gives their expected values.
    """
    exact = target.exact
    assert exact
    first, second = (half.split(len(pieces[0])) for half in torch.cat(pieces).tensor_split(2))
    deviation = _deviation((to_haar(piece.double() - exact.mean) for piece in pieces), target)
    profile = Profile(deviation, {}, _window_maps(pieces, first, second, target))
    profile.maps.update(_skew_maps(first, target, deviation))
    features = features_of((piece.double() for piece in pieces), exact.mean, 1, target, profile)
    for name, values in features.items():
        values = values[sum(map(len, first)) :] if name.startswith(("peak", "skew")) else values
        batches = torch.stack([batch.mean() for batch in values.tensor_split(_BATCHES)])
        error = max(batches.std() / math.sqrt(_BATCHES), values.std() / math.sqrt(len(values)))
        profile.expected[name] = Expected(float(values.mean()), float(values.std()), float(error))
    # A closed form gives the total variance without error.
    variance = profile.expected["variance"]
    profile.expected["variance"] = variance._replace(
        mean=float(exact.variance.mean()) + target.resolution,
        error=variance.error if math.isfinite(exact.effective_draws) else 0,
    )
    return profile


def misfits(draws: Tensor, target: Target) -> Tensor | None:
    """Return chi² / m [B]: each draw's squared residual, over the noise's variance. It needs some noise."""
    if not (observation := target.case.observation) or observation.sigma_y == 0:
        return None
    residual = observation.whitened.y - target.on_device(observation.whitened.operator.forward, draws)
    return residual.square().mean(1) / observation.sigma_y**2


def variances_by_part(r: Tensor, target: Target, pooled: bool = False) -> dict[str, Tensor]:
    """Return the mean square [B] of the residuals `r`: in all, and by singular band, scale and window size.

    With `pooled`, parts that hold only a few values are joined or left out. One ground truth says too
    little about those.
    """
    squares = r.square().flatten(1)
    found = {"variance": squares.mean(1)}
    if spectral := target.spectral:
        observed = spectral.vt(r).square()
        count = max(observed.shape[1] // (_LEAST_IN_BAND if pooled else 1), 1)
        bands = observed.tensor_split(min(BANDS, count), dim=1)
        found |= {f"band {number}": band.mean(1) for number, band in enumerate(bands, start=1)}
        if (null := squares.shape[1] - observed.shape[1]) >= (_LEAST_IN_BAND / 2 if pooled else 1):
            found["null"] = (squares.sum(1) - observed.sum(1)).clamp(min=0) / null
    if r.shape[2] == r.shape[3] and (levels := haar_levels(r.shape[-1])).any():
        levels, wavelets = levels.clamp(max=_FINE_LEVELS) if pooled else levels, to_haar(r).square()
        found |= {
            f"scale {n}": wavelets[..., levels == n].flatten(1).mean(1) for n in levels.unique().tolist()
        }
    return found | {f"window {side}": means.square().mean(1) for side, means in means_by_side(r).items()}


def _shapes(draws: Tensor, target: Target, profile: Profile | None) -> dict[str, Tensor]:
    """Return the features [B] that are no variances."""
    exact, found = target.exact, {}
    assert exact
    if (misfit := misfits(draws, target)) is not None:
        found["misfit"] = misfit
    # Absolute values, unlike squares, are not swamped by the rare large values of a heavy tail.
    r, least = draws - exact.mean, math.sqrt(target.resolution)
    sizes = ((r.abs() + least) / (exact.variance.sqrt() + least)).flatten(1)
    zones = exact.variance.flatten().argsort(stable=True).tensor_split(ZONES)
    found |= {f"zone {number}": sizes[:, zone].mean(1) for number, zone in enumerate(zones, start=1)}
    if profile:
        found["tails"] = ((to_haar(r).abs() + least) / profile.deviation).flatten(1).mean(1)
    if profile and profile.maps:
        found["peak"] = (_peaks(r, profile.maps) >= profile.maps["peak_threshold"]).double()
        for name, cubes in _cubes(r, target, profile.deviation).items():
            found[f"skew {name}"] = (cubes * profile.maps[f"skew_{name}"]).mean(1)
    if exact.reader:
        amplitudes = exact.reader.amplitudes(draws)
        found["lesion_shape"] = torch.minimum(amplitudes**2, (amplitudes - 1) ** 2).mean(1)
    return found


def _peaks(r: Tensor, maps: Mapping[str, Tensor]) -> Tensor:
    """Return each draw's largest response [B] to a square matched filter, in true standard deviations."""
    return (window_means(r).abs() / maps["peak_deviation"]).amax(1)


def _cubes(r: Tensor, target: Target, deviation: Tensor) -> dict[str, Tensor]:
    """Return z³ - 3z [B, n] of the standardised pixels and wavelet coefficients.

    Its mean is the third moment, and unlike z³ it does not react to a small error of the mean.
    """
    assert target.exact
    z = {"pixels": r / (target.exact.variance + target.resolution).sqrt(), "wavelets": to_haar(r) / deviation}
    z = {name: values.flatten(1).clamp(-_LARGEST_Z, _LARGEST_Z) for name, values in z.items()}
    return {name: values**3 - 3 * values for name, values in z.items()}


def _deviation(pieces: Iterable[Tensor], target: Target) -> Tensor:
    """Return the root mean square over the first axis of all pieces."""
    sums, counts = zip(*((piece.square().sum(0), len(piece)) for piece in pieces), strict=True)
    return (torch.stack(sums).sum(0) / sum(counts) + target.resolution).sqrt()


def _window_maps(
    pieces: Iterable[Tensor], first: Iterable[Tensor], second: Iterable[Tensor], target: Target
) -> dict[str, Tensor]:
    """Describe the distribution of each window's mean, about the true mean, and that of the peak."""
    assert target.exact
    mean = target.exact.mean
    means = torch.cat([window_means(piece.double() - mean).float() for piece in pieces])
    ordered = means[:: max(len(means) // _QUARTILE_DRAWS, 1)].T.numpy().copy()
    ordered.sort()
    low, median, high = (torch.from_numpy(ordered[:, ordered.shape[1] * n // 4]).double() for n in (1, 2, 3))
    maps = {"median": median, "quartile_range": high - low + math.sqrt(target.resolution)}
    maps["clipped_variance"] = clipped(means, median.float(), maps["quartile_range"].float()).var(0).double()
    maps["window_deviation"] = _deviation([means], target).double()
    maps["peak_deviation"] = _deviation([means[: sum(map(len, first))]], target).double()
    peaks = torch.cat([_peaks(piece.double() - mean, maps) for piece in second])
    # A fresh draw reaches the k-th largest of n peaks with the chance k / (n + 1). That is nearly their own.
    return maps | {"peak_threshold": peaks.topk(math.ceil(_PEAK_SHARE * len(peaks))).values[-1:]}


def _skew_maps(pieces: Iterable[Tensor], target: Target, deviation: Tensor) -> dict[str, Tensor]:
    """Return the third moment of each pixel and coefficient, scaled to a root mean square of 1."""
    assert target.exact
    sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))
    for piece in pieces:
        for name, cubes in _cubes(piece.double() - target.exact.mean, target, deviation).items():
            sums[f"skew_{name}"] = sums[f"skew_{name}"] + cubes.sum(0)
    return {name: total / total.square().mean().sqrt().clamp(min=1e-30) for name, total in sums.items()}


class Window(NamedTuple):
    side: int
    row: int  # of its top left pixel
    column: int

    def __str__(self) -> str:
        return f"the {self.side} x {self.side} px region at row {self.row}, column {self.column}"


def means_by_side(images: Tensor) -> dict[int, Tensor]:
    """Return the means [B, windows] of images [B, C, H, W], for each side of window that fits in them."""
    sums, means = pad(images.cumsum(2).cumsum(3), (1, 0, 1, 0)), {}
    step = _step(images.shape[1:])
    for side in _sides(images.shape[1:]):
        rows = (sums[:, :, side:] - sums[:, :, :-side])[:, :, ::step]
        means[side] = (rows[..., side:] - rows[..., :-side])[..., ::step].flatten(1) / side**2
    return means


def window_means(images: Tensor) -> Tensor:
    """Return the means [B, windows] of all windows, in the order of `windows_of`."""
    return torch.cat([*means_by_side(images).values()], dim=1)


@cache
def windows_of(shape: tuple[int, ...]) -> list[Window]:
    """List the windows of an image [C, H, W]."""
    (channels, height, width), step = shape, _step(shape)
    return [
        Window(side, row, column)
        for side in _sides(shape)
        for _ in range(channels)
        for row in range(0, height - side + 1, step)
        for column in range(0, width - side + 1, step)
    ]


def clipped(means: Tensor, median: Tensor, quartile_range: Tensor) -> Tensor:
    """Standardise and clip window means. Without that, one rare lesion would decide their variance."""
    return ((means - median) / quartile_range).clamp(-_CLIP, _CLIP)


def _sides(shape: tuple[int, ...]) -> list[int]:
    return [side for side in SIDES if 2 * side <= min(shape[1:])] or [1]


def _step(shape: tuple[int, ...]) -> int:
    return math.ceil(max(shape[1:]) / _MOST_POSITIONS)
