"""Nothing assumes the CPU.

The meta device holds no values. A sampler that mixes in a CPU tensor, or reads a value and so would make
the host wait for a GPU, fails on it.
"""

import numpy as np
import pytest
import torch
from stored import draws
from test_solvers_shared import SHORT

import uqdiff
from uqdiff.noise import Gaussian
from uqdiff.observation import Problem
from uqdiff.operators.ct import ParallelBeam
from uqdiff.operators.matrix import Matrix
from uqdiff.operators.mri import MultiCoil, column_mask
from uqdiff.operators.scatter import Born
from uqdiff.priors.mixture import Mixture, MixtureConfig
from uqdiff.priors.passes import is_out_of_memory
from uqdiff.priors.unet import EDMUNet, UNetConfig
from uqdiff.rng import Purpose, Rng, fill_rows, stream
from uqdiff.solvers import SOLVERS, solver_class

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
SAMPLERS = [name for name in SOLVERS if name != "exact"]  # the exact sampler works in float64 on the host
OPERATORS = {
    "matrix": lambda: Matrix(torch.eye(64)[::2].double(), (1, 8, 8)),
    "mri": lambda: MultiCoil(torch.ones(2, 8, 8) / 2**0.5, column_mask(8, 2)),
    "scatter": lambda: Born(8, 6, 3),
    "ct": lambda: ParallelBeam(8, 3),
}


def sample(name, operator, model, device, **settings):
    y = operator.forward(torch.zeros(2, *operator.shape)).to(device)
    problem, rng = Problem(operator, y, 0.1), Rng(0, [(0, 0), (0, 1)], device=device)
    length = {"pnpdm": {"iterations": 3}, "adaptive": {"steps": 8}}.get(name, {"steps": 3})
    solver = solver_class(name)(**SHORT[name] | length | settings)
    with torch.no_grad():
        return solver.sample(model.to(device), problem, rng)


@pytest.mark.parametrize("operator", ["matrix", "mri", "scatter"])  # CT's sparse product has no meta kernel
@pytest.mark.parametrize("name", SAMPLERS)
def test_sampling_reads_no_value_and_stays_on_its_device(name, operator):
    operator = OPERATORS[operator]()
    model = Mixture(operator.shape, MixtureConfig(components=2, rank=2))
    x = sample(name, operator, model, "meta", **({"particles": 2} if name == "mmps" else {}))
    assert (x.device.type, x.shape, x.dtype) == ("meta", (2, *operator.shape), torch.float32)


def test_the_network_stays_on_its_device():
    model = EDMUNet((1, 8, 8), UNetConfig(channels=(8, 8))).requires_grad_(False)
    assert sample("dps", OPERATORS["matrix"](), model, "meta").is_meta


@needs_gpu
@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("name", SAMPLERS)
def test_a_gpu_gives_the_draws_of_the_cpu(name, operator):
    operator = OPERATORS[operator]()
    model = Mixture(operator.shape, MixtureConfig(components=2, rank=2))
    on_cpu, on_gpu = (sample(name, operator, model, device).cpu() for device in ("cpu", "cuda"))
    assert (on_gpu - on_cpu).norm() < 1e-2 * on_cpu.norm()


@needs_gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_training_and_evaluation_run_on_every_gpu(precision):
    devices, small = min(torch.cuda.device_count(), 2), {"model.channels": [8, 8], "train.batch": 4}
    prior = uqdiff.train(task="ct", size=16, steps=4, devices=devices, set=small)
    run = uqdiff.evaluate(task="ct", prior=prior, cases=2, draws=3, devices=devices, precision=precision)
    assert all(np.isfinite(draws(run, solver)).all() for solver in run.solvers)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_gpu_that_cannot_be_used_is_named_and_the_device_is_stored(monkeypatch, caplog):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    # This is what a CUDA build reports with a driver that is too old. A CPU build ignores the count.
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    options = {"solver": "ddrm", "cases": 1, "draws": 2}
    assert uqdiff.evaluate(device="cpu", **options).summary["device"] == "cpu"
    assert "Device: cpu" in caplog.text
    assert "GPU" not in caplog.text
    uqdiff.evaluate(**options)
    assert "has a GPU that cannot be used" in caplog.text
    with pytest.raises(uqdiff.UqdiffError, match="driver is too old"):
        uqdiff.train(device="cuda")


def test_fp32_is_not_tf32_while_sampling():
    allowed = []

    def denoiser(x, sigma):
        allowed.append(torch.backends.cudnn.allow_tf32)
        return x / 2

    observation = uqdiff.Observation(OPERATORS["matrix"](), Gaussian(0.1), torch.ones(32))
    uqdiff.sample(solver_class("ddrm")(steps=2), denoiser, observation, draws=2)
    assert (allowed[-1], torch.backends.cudnn.allow_tf32) == (False, True)


@pytest.mark.parametrize(
    "text",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED",
        "cuFFT error: CUFFT_ALLOC_FAILED",
    ],
)
def test_cudas_libraries_run_out_of_memory_in_their_own_words(text):
    assert is_out_of_memory(RuntimeError(text))
    assert not is_out_of_memory(RuntimeError("CUDA error: an illegal memory access was encountered"))


def test_threads_change_no_random_number():
    rows = np.empty((5, 2000), np.float32)
    fill_rows([stream(0, Purpose.DRAW, row) for row in range(5)], rows, threads=3)
    np.testing.assert_array_equal(rows, Rng(0, [(row,) for row in range(5)]).normal([2000]))
