"""Processes that torchrun or SLURM started. Each runs the whole command; process 0 leads."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment

from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import claimed

log = logging.getLogger(__name__)

T = TypeVar("T")

PATIENCE = timedelta(days=7)  # one process may prepare a data set, or draw its last chunks, for hours
_GATHERING = timedelta(minutes=10)


def launcher() -> ClusterEnvironment | None:
    """Return what started this process, if it started others too."""
    if TorchElasticEnvironment.detect() and int(os.environ["WORLD_SIZE"]) > 1:
        return TorchElasticEnvironment()
    if SLURMEnvironment.detect() and int(os.environ["SLURM_NTASKS"]) > 1:
        return SLURMEnvironment(auto_requeue=False)
    return None


def layout(environment: ClusterEnvironment) -> tuple[int, int]:
    """Return the number of nodes, and of processes on each."""
    world = environment.world_size()
    if isinstance(environment, SLURMEnvironment):
        local = world // int(os.environ.get("SLURM_NNODES", 1))
    else:
        local = int(os.environ["LOCAL_WORLD_SIZE"])
    if world % local:
        raise UqdiffError(f"{world} processes do not spread evenly over the nodes. Start as many on each.")
    return world // local, local


class Team:
    """The processes of one command. Without a launcher this one is alone, and leads."""

    def __init__(self, rank: int = 0, size: int = 1, group: Any = None) -> None:
        self.leads, self.size, self._group = rank == 0, size, group

    def wait(self) -> None:
        """Return when every process has come this far."""
        if self.size > 1:
            try:
                dist.barrier(self._group)
            except RuntimeError:
                raise UqdiffError("Another process of this job has stopped. See its message.") from None

    @contextmanager
    def leader_first(self) -> Iterator[None]:
        """The others run the block once the leader has, so they find its caches and files."""
        if not self.leads:
            self.wait()
        yield
        if self.leads:
            self.wait()

    def leaders(self, value: T) -> T:
        """Return the leader's `value` in every process."""
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values, src=0, group=self._group)
        return values[0]

    def claim(self, folder: Path) -> AbstractContextManager[None]:
        return claimed(folder) if self.leads else nullcontext()


_TEAMS: list[Team] = []  # the one in use, which the commands within a sweep or a study share


@contextmanager
def joined() -> Iterator[Team]:
    """Meet the launcher's other processes. Lightning's DDP takes over the group that this makes."""
    if (environment := launcher()) is None or _TEAMS:
        yield _TEAMS[-1] if _TEAMS else Team()
        return
    rank, size = environment.global_rank(), environment.world_size()
    if rank == 0:
        log.info("Waiting for the %d processes of this job. Under SLURM, start it with srun.", size)
    os.environ.update(MASTER_ADDR=environment.main_address, MASTER_PORT=str(environment.main_port))
    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(environment.local_rank() % gpus)
    try:
        dist.init_process_group("nccl" if gpus else "gloo", rank=rank, world_size=size, timeout=_GATHERING)
    except dist.DistError as error:
        raise UqdiffError(f"The {size} processes of this job did not meet: {error}") from None
    package = logging.getLogger("uqdiff")
    level = package.level
    package.setLevel(logging.ERROR if rank else level)
    _TEAMS.append(Team(rank, size, dist.new_group(backend="gloo", timeout=PATIENCE)))
    try:
        yield _TEAMS[-1]
    finally:
        _TEAMS.pop()
        package.setLevel(level)
        dist.destroy_process_group()
