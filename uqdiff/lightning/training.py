"""The Lightning module that trains a denoising network with the EDM loss (Karras et al., 2022)."""

import copy
import math
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, Literal, NamedTuple

import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from uqdiff.datamodules.base import ImageDataModule
from uqdiff.domains import Domain
from uqdiff.lightning.cluster import processes_here
from uqdiff.lightning.crops import CHOICES, cut_crops
from uqdiff.lightning.muon import MuonAndAdam
from uqdiff.priors.base import Network
from uqdiff.priors.passes import free_bytes
from uqdiff.priors.patch import PatchUNet
from uqdiff.priors.prior import Prior
from uqdiff.rng import Purpose, Rng
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Positive,
    added,
    plain,
    settings,
)

_NOISE_PER_DOUBLING = 1.1  # in log(sigma); more noise leaves only larger structures, which need larger crops
_CHECK_EVERY = 10  # steps; on a GPU, each look at the loss waits for the device
_MEMORY_SHARE = 0.35  # of the free memory; the weights' gradients need more activations than sampling does


@settings
class TrainingConfig:
    """How `DenoiserTraining` optimises. The defaults suit the small UNet at 64 px.

    Args:
        lr: Adam's highest learning rate.
        warmup: The steps over which the rate rises linearly to `lr`.
        decay_after: The step from which the rate falls as 1 / sqrt(step), however long the training is.
        ema: The decay per step of the weights' moving average, once it has warmed up.
        microbatch: The most images in one pass on one device. It changes no result. By default the free
            memory decides.
        log_sigma_mean: The mean of the logarithm of the training noise level, in the prior's units.
        log_sigma_std: The standard deviation of that logarithm.
        crop: A `PatchUNet` trains on crops with this many pixels a side, and now and then on larger ones.
        augment: Whether the crops are mirrored, shifted, zoomed and turned, and in CT get another contrast.
        excess_noise: Half of the crops get more noise than the network is told, by the factor exp(z * this),
            with z half-normal. Solvers such as DAPS pass it such images, whose noise it would else keep.
        muon: Whether a `PatchUNet`'s hidden convolutions are optimised by Muon, and not by Adam.
        precision: fp32, or bf16 for the network's products, which is faster where the hardware has it.
    """

    lr: Positive = 3e-3
    warmup: CountOrZero = 40
    decay_after: Count = 400
    ema: Fraction = 0.995
    microbatch: Count | None = None
    log_sigma_mean: float = -1.2
    log_sigma_std: Positive = 1.2
    crop: Count | None = added(None)
    augment: bool = added(False)
    excess_noise: NonNegative = added(0.0)
    muon: bool = added(False)
    precision: Literal["fp32", "bf16"] = added("fp32")


class _Part(NamedTuple):
    """The images of one pass through the network, in the prior's units."""

    clean: Tensor
    noise: Tensor
    sigma: Tensor
    weight: float = 1.0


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
        self._latest_loss = 0, torch.zeros(())
        if not isinstance(network, PatchUNet) and (self.config.crop or self.config.muon):
            raise UqdiffError("train.crop and train.muon are for --model patch. Leave them out.")

    def prior(self, data: ImageDataModule) -> Prior:
        """Return a copy of the averaged network as a prior, which knows its patients in `data`."""
        return data.prior_of(copy.deepcopy(self.average).cpu().eval())

    def configure_optimizers(self) -> Any:
        hidden = self.network.hidden_weights() if self.config.muon else []
        optimizer = MuonAndAdam(self.network, hidden, lr=self.config.lr, betas=(0.9, 0.99))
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
        whole = len(images)
        if world > 1:
            whole = int(strategy.reduce(torch.tensor(whole, device=self.device), reduce_op="sum"))
        corrupt = self._corrupt_crops if self.config.crop else self._corrupt
        parts = corrupt(images, Purpose.TRAINING, step, whole, slice(self.global_rank, None, world))
        total = torch.zeros((), device=self.device)
        for part in parts:
            with self._arithmetic():
                losses = _losses(self.network, part)
            loss = self.network.balanced(losses, part.sigma).sum() * part.weight * world / whole
            hold_back = world > 1 and part is not parts[-1]
            with strategy.block_backward_sync() if hold_back else nullcontext():  # type: ignore[attr-defined]
                self.manual_backward(loss)
            total += losses.detach().sum() * part.weight * world / whole
        total = strategy.reduce(total, reduce_op="mean")
        self._latest_loss = step + 1, total
        if total.is_cpu or (step + 1) % _CHECK_EVERY == 0:
            self._require_finite_loss()
        self.log("train/loss", total, prog_bar=True)
        self.log_dict({"train/lr": optimizer.param_groups[0]["lr"], "step": step + 1.0})
        with self._arithmetic():
            optimizer.step()
        self.lr_schedulers().step()  # type: ignore[union-attr]
        decay = min(self.config.ema, (step + 1) / (step + 10))
        get_ema_multi_avg_fn(decay)([*self.average.parameters()], [*self.network.parameters()], None)
        return total

    def _require_finite_loss(self) -> None:
        step, loss = self._latest_loss
        if not loss.isfinite():
            raise UqdiffError(f"The loss is not finite at step {step}. Start afresh with a lower train.lr.")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._require_finite_loss()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)

    def validation_step(self, images: Tensor, batch_idx: int) -> None:
        """Log the loss of the average. A batch always gets the same noise, so that steps can be compared."""
        parts = self._corrupt(images, Purpose.VALIDATION, batch_idx, len(images), slice(None))
        loss = torch.cat([_losses(self.average, part) for part in parts]).mean()
        self.log("val/loss", loss, prog_bar=True, batch_size=len(images), sync_dist=True)

    def on_validation_epoch_end(self) -> None:
        self.log("step", float(self.global_step), sync_dist=True)  # Lightning logs against this key

    def _corrupt(self, images: Tensor, purpose: Purpose, key: int, whole: int, share: slice) -> list[_Part]:
        """Return micro-batches of whole images.

        Noise is drawn for the `whole` batch, of which `images` are the rows `share`.
        """
        rng = Rng(self.seed, [(key,)], purpose=purpose, device=self.device)
        sigma = (self.config.log_sigma_mean + self.config.log_sigma_std * rng.normal([whole])[0]).exp()
        noise = rng.normal([whole, *images.shape[1:]])[0]
        return [
            _Part(*part) for part in self._split(self.domain.to_prior(images), noise[share], sigma[share])
        ]

    def _corrupt_crops(
        self, images: Tensor, purpose: Purpose, key: int, whole: int, share: slice
    ) -> list[_Part]:
        """Do as `_corrupt`, but with one crop of each image. Each row has its own random numbers."""
        config, keys, parts = self.config, [(key, row) for row in range(whole)[share]], []
        assert config.crop
        choices = Rng(self.seed, keys, purpose=Purpose.CROP).uniform([CHOICES])
        for crops in cut_crops(images, config.crop, choices, self.domain, config.augment):
            rng = Rng(
                self.seed, [keys[row] for row in crops.rows.tolist()], purpose=purpose, device=self.device
            )
            centre = config.log_sigma_mean + _NOISE_PER_DOUBLING * crops.doublings
            sigma = (centre + config.log_sigma_std * rng.normal([])).exp()
            noises = rng.normal(crops.images.shape[1:])
            excess = (config.excess_noise * rng.normal([1, 1, 1]).clamp(min=0)).exp()
            tensors = self.domain.to_prior(crops.images), excess * noises, sigma
            parts += [_Part(x, noise, level, crops.weight) for x, noise, level in self._split(*tensors)]
        return parts

    def _arithmetic(self) -> AbstractContextManager[Any]:
        is_low = self.config.precision == "bf16"
        return torch.autocast(self.device.type, torch.bfloat16) if is_low else nullcontext()

    @cached_property
    def _pixels_that_fit(self) -> int:
        per_pixel = self.network.footprint(backward=True) / math.prod(self.network.shape[1:])
        processes = max(self.trainer.num_devices, processes_here()) if self._trainer else 1
        return int(_MEMORY_SHARE * free_bytes(self.device, processes) / per_pixel)

    def _split(self, *tensors: Tensor) -> list[tuple[Any, ...]]:
        """Cut tensors that have one row for each image into micro-batches."""
        size = self.config.microbatch or max(self._pixels_that_fit // math.prod(tensors[0].shape[2:]), 1)
        return list(zip(*(tensor.split(size) for tensor in tensors), strict=True))


def _losses(network: Network, part: _Part) -> Tensor:
    noisy = part.clean + part.sigma.view(-1, 1, 1, 1) * part.noise
    denoised: Tensor = network(noisy, part.sigma)
    return network.loss_weight(part.sigma) * (denoised - part.clean).square().flatten(1).mean(1)
