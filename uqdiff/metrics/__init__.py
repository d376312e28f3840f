"""Accuracy and uncertainty. These functions take arrays or tensors, and compute in float64."""

from uqdiff.metrics.arrays import coverage, crps, psnr, rmse, score_case, spread_over_error, ssim

__all__ = ["coverage", "crps", "psnr", "rmse", "score_case", "spread_over_error", "ssim"]
