"""The Lightning module that trains a denoising network with the EDM loss (Karras et al., 2022)."""

import copy
import math
from contextlib import nullcontext
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from uqdiff.datamodules.base import ImageDataModule
from uqdiff.domains import Domain
from uqdiff.priors.base import Network
from uqdiff.priors.prior import Prior
from uqdiff.rng import Purpose, Rng
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import Count, CountOrZero, Fraction, Positive, plain, settings


@settings
class TrainingConfig:
    """How `DenoiserTraining` optimises. The defaults suit the small UNet at 64 px.

    Args:
        lr: Adam's highest learning rate.
        warmup: The steps over which the rate rises linearly to `lr`.
        decay_after: The step from which the rate falls as 1 / sqrt(step), however long the training is.
        ema: The decay per step of the weights' moving average, once it has warmed up.
        microbatch: The most images in one pass on one device. It limits memory and changes no result.
        log_sigma_mean: The mean of the logarithm of the training noise level, in the prior's units.
        log_sigma_std: The standard deviation of that logarithm.
    """

    lr: Positive = 3e-3
    warmup: CountOrZero = 40
    decay_after: Count = 400
    ema: Fraction = 0.995
    microbatch: Count | None = None
    log_sigma_mean: float = -1.2
    log_sigma_std: Positive = 1.2


class DenoiserTraining(LightningModule):
    """Trains `network`, and keeps `average`, the moving average of its weights, which becomes the prior.

    Batches are images [B, C, H, W] in the data's units. It logs `train/loss`, `train/lr` and `val/loss`.
    Noise and learning rate depend on the step alone, so neither a restart nor the number of devices changes
    the result beyond rounding. It optimises manually, with gradients clipped to a norm of 1, so use
    `config.microbatch` in place of the Trainer's `accumulate_grad_batches`.

    Args:
        network: An `EDMUNet` or a `NoiseMLP`, from `uqdiff.priors`.
        domain: The kind of image, which converts batches to the prior's units. Give the DataModule's.
        config: How to optimise. By default it is `TrainingConfig()`.
        seed: The seed of the training noise.
    """

    def __init__(
        self, network: Network, domain: Domain, config: TrainingConfig | None = None, seed: int = 0
    ) -> None:
        super().__init__()
        self.automatic_optimization = False  # micro-batches need a backward pass each
        self.network = network
        self.average = copy.deepcopy(network).requires_grad_(False)
        self.domain, self.config, self.seed = domain, config or TrainingConfig(), seed

    def prior(self, data: ImageDataModule) -> Prior:
        """Return a copy of the averaged network as a prior, which knows its patients in `data`."""
        return data.prior_of(copy.deepcopy(self.average).cpu().eval())

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.network.parameters(), lr=self.config.lr, betas=(0.9, 0.99))
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, self._rate_factor)
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def _rate_factor(self, steps_done: int) -> float:
        step = steps_done + 1
        return min(step / max(self.config.warmup, 1), 1, math.sqrt(self.config.decay_after / step))

    def on_train_start(self) -> None:
        """Set the scheduler by the step, since a checkpoint of release 0.1 does not hold its state."""
        scheduler: Any = self.lr_schedulers()
        scheduler.last_epoch = self.global_step
        scheduler.optimizer.param_groups[0]["lr"] = self.config.lr * self._rate_factor(self.global_step)
        for logger in self.loggers:
            logger.log_hyperparams({"train": plain(self.config)})

    def training_step(self, images: Tensor) -> Tensor:
        """Take one optimiser step on `images` [B, C, H, W], and return the loss over all devices."""
        step, world, strategy = self.global_step, self.trainer.world_size, self.trainer.strategy
        optimizer: Any = self.optimizers()
        optimizer.zero_grad()
        # The processes' shares of the batch may differ in size, and DDP averages their gradients.
        whole = int(strategy.reduce(torch.tensor(len(images), device=self.device), reduce_op="sum"))
        parts = self._corrupt(images, Purpose.TRAINING, step, whole, slice(self.global_rank, None, world))
        total = torch.zeros((), device=self.device)
        for part in parts:
            loss = _losses(self.network, *part).sum() * world / whole
            hold_back = world > 1 and part is not parts[-1]
            with strategy.block_backward_sync() if hold_back else nullcontext():  # type: ignore[attr-defined]
                self.manual_backward(loss)
            total += loss.detach()
        total = strategy.reduce(total, reduce_op="mean")
        if not total.isfinite():
            raise UqdiffError(
                f"The loss is not finite at step {step + 1}. Start afresh with a lower train.lr."
            )
        self.log("train/loss", total, prog_bar=True)
        self.log_dict({"train/lr": optimizer.param_groups[0]["lr"], "step": step + 1.0})
        optimizer.step()
        self.lr_schedulers().step()  # type: ignore[union-attr]
        decay = min(self.config.ema, (step + 1) / (step + 10))
        for average, current in zip(self.average.parameters(), self.network.parameters(), strict=True):
            average.lerp_(current.detach(), 1 - decay)
        return total

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)

    def validation_step(self, images: Tensor, batch_idx: int) -> None:
        """Log the loss of the average. A batch always gets the same noise, so that steps can be compared."""
        parts = self._corrupt(images, Purpose.VALIDATION, batch_idx, len(images), slice(None))
        loss = torch.cat([_losses(self.average, *part) for part in parts]).mean()
        self.log("val/loss", loss, prog_bar=True, batch_size=len(images), sync_dist=True)

    def on_validation_epoch_end(self) -> None:
        self.log("step", float(self.global_step), sync_dist=True)  # Lightning logs against this key

    def _corrupt(
        self, images: Tensor, purpose: Purpose, key: int, whole: int, share: slice
    ) -> list[tuple[Tensor, ...]]:
        """Return micro-batches of clean images in the prior's units, their noise and its level.

        Noise is drawn for the `whole` batch, of which `images` are the rows `share`.
        """
        rng = Rng(self.seed, [(key,)], purpose=purpose, device=self.device)
        sigma = (self.config.log_sigma_mean + self.config.log_sigma_std * rng.normal([whole])[0]).exp()
        noise = rng.normal([whole, *images.shape[1:]])[0]
        tensors = self.domain.to_prior(images), noise[share], sigma[share]
        return list(zip(*(t.split(self.config.microbatch or len(images)) for t in tensors), strict=True))


def _losses(network: Network, clean: Tensor, noise: Tensor, sigma: Tensor) -> Tensor:
    denoised: Tensor = network(clean + sigma.view(-1, 1, 1, 1) * noise, sigma)
    return network.loss_weight(sigma) * (denoised - clean).square().flatten(1).mean(1)
