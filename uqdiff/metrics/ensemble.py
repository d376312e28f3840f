"""The draws of one solver on one case, with the statistics that several metrics share."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from uqdiff.metrics.features import BANDS, misfits
from uqdiff.metrics.pixels import Z_95, OrderStatistics, order_statistics
from uqdiff.metrics.ranks import truth_ranks
from uqdiff.metrics.target import Target, over_pieces
from uqdiff.operators.fourier import FourierMagnitude, aligned

_KEPT_VALUES = 2**25  # draws with no more values than this are read once and kept


class Moments:
    """The mean and the variance over the first axis of batches, merged as Chan, Golub and LeVeque do."""

    def __init__(self) -> None:
        self.count = 0
        self.mean = self._squares = torch.zeros((), dtype=torch.float64)

    def update(self, batch: Tensor) -> None:
        mean, total = batch.mean(0), self.count + len(batch)
        shift = mean - self.mean
        self._squares = (
            self._squares + (batch - mean).square().sum(0) + shift**2 * self.count * len(batch) / total
        )
        self.mean, self.count = self.mean + shift * len(batch) / total, total

    @property
    def variance(self) -> Tensor:
        """The unbiased variance, which divides by count - 1."""
        return self._squares / (self.count - 1)


class Ensemble:
    """Each statistic is computed on first use, from draws that arrive in pieces, so memory stays small.

    Every call of `pieces` goes through the draws again. Those that are not finite are left out. `ties` breaks
    ties in the rank tests.
    """

    def __init__(
        self, pieces: Callable[[], Iterable[Tensor]], target: Target, ties: np.random.Generator | None = None
    ) -> None:
        self._pieces, self.target, self._ties = pieces, target, ties or np.random.default_rng(0)
        self.rotated: list[Tensor] = []  # in phase retrieval, which finite draws were turned to be scored
        observation = target.case.observation
        if observation and isinstance(observation.operator, FourierMagnitude) and target.truth is not None:
            stored, truth = pieces, target.truth
            self.rotated = [aligned(x, truth)[1][x.isfinite().flatten(1).all(1)] for x in stored()]
            pieces = self._pieces = lambda: (aligned(piece, truth)[0] for piece in stored())
        if observation and observation.operator.support is not None:  # earlier releases stored all of a draw
            whole = pieces
            pieces = self._pieces = lambda: map(observation.operator.within_support, whole())
        kept, flags, values = [], [], 0
        for piece in pieces():
            flags.append(piece.isfinite().flatten(1).all(1))
            values += piece.numel()
            kept += [piece] if values <= _KEPT_VALUES else []
        if values <= _KEPT_VALUES:
            self._pieces = lambda: kept
        self._finite = flags
        self.failed: list[int] = (~torch.cat(flags)).nonzero().flatten().tolist()
        self.count = sum(map(len, flags)) - len(self.failed)

    def draws(self) -> Iterator[Tensor]:
        """Yield the finite draws in pieces [k, C, H, W], in float64."""
        pairs = zip(self._pieces(), self._finite, strict=True)
        return (
            (x if finite.all() else x[finite]).to(torch.float64, copy=True)
            for x, finite in pairs
            if finite.any()
        )

    def moments(self, transform: Callable[[Tensor], Tensor]) -> Moments:
        """Return the mean and the variance of `transform(draws)`."""
        moments = Moments()
        for draws in self.draws():
            moments.update(transform(draws))
        return moments

    @cached_property
    def values(self) -> Moments:
        """The moments of the draws as they are. For MRI these are complex values."""
        return self.moments(lambda draws: draws)

    @cached_property
    def views(self) -> Moments:
        """The moments of what is scored pixel by pixel. For MRI that is the magnitude."""
        return self.moments(self.target.domain.view)

    @cached_property
    def accuracy(self) -> dict[str, Tensor]:
        """Each draw's accuracy [K], under the names of `Target.accuracy`."""
        return over_pieces(self.target.accuracy(self.target.domain.view(draws)) for draws in self.draws())

    @cached_property
    def accuracy_of_mean(self) -> dict[str, Tensor]:
        return self.target.accuracy(self.views.mean[None])

    @cached_property
    def has_error(self) -> bool:
        """Whether there is a truth, and the draws differ from it by more than rounding."""
        if self.target.truth is None:
            return False
        squares = self.values.variance + (self.values.mean - self.target.truth) ** 2
        return not squares.mean() <= self.target.resolution

    @cached_property
    def by_pixel(self) -> dict[str, Tensor]:
        """Maps against the truth. `spread` is the squared error of the mean that the draws predict."""
        if not self.has_error:
            return {}
        variance = self.target.seen(self.views.variance)
        error = self.target.seen(self.views.mean - self.target.true_view) ** 2
        return {
            "variance": variance,
            "deviation": variance.sqrt(),
            "coverage": (error <= Z_95**2 * variance).double(),
            "spread": variance * (self.count + 1) / self.count,
            "squared_error": error,
        }

    @cached_property
    def held_out(self) -> tuple[Tensor, Tensor, float] | None:
        """For each held-out value, the squared error of its prediction and its variance; and the noise's."""
        if self.target.case.held_out is None:
            return None
        kept = self.target.case.held_out.whitened
        predicted = self.moments(partial(self.target.on_device, kept.operator.forward))
        return (kept.y - predicted.mean) ** 2, predicted.variance, kept.sigma_y**2

    @cached_property
    def misfits(self) -> Tensor | None:
        """Each draw's χ²/m [K], if there is a measurement with some noise."""
        parts = [part for draws in self.draws() if (part := misfits(draws, self.target)) is not None]
        return torch.cat(parts) if parts else None

    @cached_property
    def order(self) -> OrderStatistics:
        target = self.target
        views = (target.seen(target.domain.view(draws)) for draws in self.draws())
        return order_statistics(views, self.count, target.seen(target.true_view), target.device)

    @cached_property
    def subspaces(self) -> dict[str, float | list[float]]:
        spectral, directions = self.target.spectral, self.target.directions
        if spectral is None:
            return {}
        along = None if directions is None else self.moments(lambda x: x.flatten(1) @ directions.T).variance
        observed = self.moments(partial(self.target.on_device, spectral.vt))
        return subspace_variances(self.values.variance, observed.variance, along)

    @cached_property
    def ranks(self) -> dict[str, float]:
        if not self.has_error:
            return {}
        return truth_ranks(self.draws(), self.count, self.values.mean, self.misfits, self.target, self._ties)

    def maps(self) -> dict[str, Tensor]:
        """Return the mean and the variance of the views and, if there is a truth, the most accurate one."""
        maps = {"mean": self.views.mean, "variance": self.views.variance}
        if self.accuracy:
            index = int(self.accuracy.get("psnr", -self.accuracy["rmse"]).argmax())
            each_draw = (draw for draws in self.draws() for draw in draws)
            maps["best"] = self.target.domain.view(next(islice(each_draw, index, None)))
        return maps


def by_band(values: Tensor) -> list[float]:
    """Average `values` [k] over equal shares of the singular directions, strongest first."""
    return [float(band.mean()) for band in values.tensor_split(BANDS)]


def subspace_variances(
    pixels: Tensor, observed: Tensor, along: Tensor | None
) -> dict[str, float | list[float]]:
    """Divide the variance between the observed directions and the null space.

    The total is the same in every basis, so the null space has what `observed` [k] leaves of `pixels`.
    """
    null = pixels.numel() - observed.numel()
    var_null = max(float(pixels.sum() - observed.sum()) / null, 0) if null else math.nan
    curve = [*by_band(observed), var_null] if along is None else along.tolist()
    return {"var_observed": float(observed.mean()), "var_null": var_null, "variance_by_direction": curve}
