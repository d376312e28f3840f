"""The bridge and the checkpoint loaders, against the real DeepInverse. CI gives it its own environment."""

import math
import runpy

import numpy as np
import pytest
import safetensors.torch
import torch
from conftest import ROOT

import uqdiff
from uqdiff import UqdiffError
from uqdiff.deepinverse import DeepInverseSolver, from_physics, to_denoiser
from uqdiff.noise import Gaussian
from uqdiff.operators import Mask
from uqdiff.operators.matrix import Matrix

deepinv = pytest.importorskip("deepinv")
SHAPE = (1, 16, 16)


def randomised(network):
    """Untrained networks end in zeros, which would hide every fault."""
    torch.manual_seed(0)
    for name, values in network.named_parameters():
        fan_in = values[0].numel()
        values.data = torch.randn_like(values) * (0.1 if fan_in == 1 else fan_in**-0.5)
        values.data += fan_in == 1 and name.endswith("weight")
    return network.eval().requires_grad_(False)


def assert_same(prior, theirs, sigmas=(0.01, 0.3, 2.0, 40.0)):
    for sigma in sigmas:
        x = math.hypot(sigma, 0.5) * torch.randn(2, *prior.shape)
        wanted = theirs(x, sigma)
        assert (prior(x, sigma) - wanted).abs().max() < 1e-4 * wanted.abs().max(), sigma


@pytest.mark.parametrize(
    ("sizes", "wrap"),
    [
        (
            {"channel_mult": (1, 1, 2), "num_blocks": 1, "attn_resolutions": [8]},
            lambda state: {"ema": state, "net": {}},
        ),
        (
            {"channel_mult": (2, 1), "num_blocks": 2, "attn_resolutions": [], "augment_dim": 9},
            lambda state: state,
        ),
    ],
)
def test_edms_dhariwal_unet(sizes, wrap):
    theirs = randomised(
        deepinv.models.ADMUNet(16, 2, 2, model_channels=128, pretrained=None, pixel_std=0.5, **sizes)
    )
    torch.save(wrap({f"model.{key}": values for key, values in theirs.state_dict().items()}), "net.pt")
    prior = uqdiff.load_prior("net.pt", "mri")
    assert prior.shape == (2, 16, 16)
    assert_same(prior, theirs)


@pytest.mark.parametrize("kind", ["ddpm", "ncsn"])
def test_the_sizes_of_edms_song_unet_are_read_from_its_weights(kind):
    sizes = {"model_channels": 32, "channel_mult": (2, 1, 2), "num_blocks": 2, "attn_resolutions": [8]}
    theirs = randomised(
        deepinv.models.NCSNpp(kind, img_resolution=16, pretrained=None, pixel_std=0.5, **sizes)
    )
    for module in theirs.modules():  # as EDM's own code has it
        if isinstance(module, torch.nn.GroupNorm):
            module.num_groups = min(32, module.num_channels // 4)
    safetensors.torch.save_file(
        {key: v.contiguous() for key, v in theirs.state_dict().items()}, "net.safetensors"
    )
    assert_same(uqdiff.load_prior("net.safetensors"), theirs)


@pytest.mark.parametrize("kind", ["vp", "ve", "iddpm"])
@pytest.mark.parametrize("family", ["ADMUNet", "NCSNpp"])
def test_edms_other_preconditionings(family, kind):
    """The levels are made from the times, which is the other way round than the loader goes."""
    sizes = {"model_channels": 128, "channel_mult": (1, 1), "num_blocks": 1, "attn_resolutions": []}
    theirs = randomised(getattr(deepinv.models, family)(img_resolution=8, pretrained=None, **sizes))
    steps = np.array([30, 400, 900])
    levels = torch.cat([torch.logspace(4, -2, 1000), torch.zeros(1)])
    times, sigmas = {
        "vp": (steps, np.sqrt(np.expm1(19.9 / 2 * (steps / 999) ** 2 + 0.1 * steps / 999))),
        "ve": (steps / 300 - 2, 2 * np.exp(steps / 300 - 2)),
        "iddpm": (steps, levels[999 - steps].numpy()),
    }[kind]
    time_of = dict(zip(sigmas.tolist(), times.tolist(), strict=True))

    def denoise(x, sigma):
        gain, sign = (1, 1) if kind == "ve" else ((1 + sigma**2) ** -0.5, -1)
        return x + sign * sigma * theirs.forward_unet(gain * x, torch.full([len(x)], float(time_of[sigma])))

    state = {f"model.{key}": values for key, values in theirs.state_dict().items()}
    torch.save(state | ({"u": levels} if kind == "iddpm" else {}), "net.pt")
    assert_same(
        uqdiff.load_prior("net.pt", settings={} if kind == "iddpm" else {"preconditioning": kind}),
        denoise,
        time_of,
    )


def test_dpss_guided_diffusion_unet():
    theirs = randomised(deepinv.models.DiffUNet(pretrained=None))
    state = {key: values for key, values in theirs.state_dict().items() if "alphas" not in key}
    torch.save(state, "ffhq_10m.pt")
    alphas = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))
    steps = {math.sqrt(1 / alphas[step] - 1): step for step in (10, 300, 800)}

    def denoise(x, sigma):
        step = torch.full([len(x)], steps[sigma])
        return x - sigma * theirs.forward_diffusion(x * math.sqrt(alphas[steps[sigma]]), step)[:, :3]

    assert_same(uqdiff.load_prior("ffhq_10m.pt", shape=(3, 32, 32)), denoise, steps)


PHYSICS = {
    "inpainting": lambda: deepinv.physics.Inpainting(SHAPE, 0.5),
    "blur": lambda: deepinv.physics.BlurFFT(
        SHAPE, deepinv.physics.functional.gaussian_blur(sigma=(0.6, 0.6))
    ),
    "single pixel": lambda: deepinv.physics.SinglePixelCamera(50, SHAPE),
}


@pytest.mark.parametrize("name", PHYSICS)
def test_a_decomposable_physics_is_never_factorised(name, monkeypatch):
    physics = PHYSICS[name]()
    matrix = physics.A(torch.eye(256).view(-1, *SHAPE)).flatten(1).T.double()
    monkeypatch.setattr(Matrix, "_factorise", lambda self: pytest.fail("A matrix was factorised."))
    operator, y = from_physics(physics, SHAPE), torch.randn(2, len(matrix)).double()
    torch.testing.assert_close(operator.adjoint(y).flatten(1), y @ matrix, atol=1e-4, rtol=0)
    ridge = torch.linalg.solve(matrix.T @ matrix + 0.1 * torch.eye(256), matrix.T @ y.T).T
    torch.testing.assert_close(operator.ridge(y, 0.1).flatten(1), ridge, atol=1e-3, rtol=0)


def test_an_approximate_adjoint_is_replaced(caplog):
    operator = from_physics(deepinv.physics.LinearPhysics(lambda x: x.cumsum(-1), lambda y: y), SHAPE)
    x, y = torch.randn(1, *SHAPE), torch.randn(1, operator.measurement_size)
    assert float((operator.forward(x) * y).sum()) == pytest.approx(
        float((operator.adjoint(y) * x).sum()), rel=1e-3
    )
    assert "not exact" in caplog.text


def test_evaluate_takes_a_physics_with_its_noise(mixtures):
    options = {"task": "ct", "prior": mixtures("ct"), "solver": "exact", "cases": 2, "draws": 4}
    physics = deepinv.physics.Denoising(deepinv.physics.GaussianNoise(0.07))
    run = uqdiff.evaluate(operator=physics, set={"task.truth": "prior"}, **options)
    assert run.summary["settings"]["task"]["noise"] == pytest.approx(0.07)
    assert run.summary["solvers"]["exact"]["misfit"] == pytest.approx(1, abs=0.25)
    again = uqdiff.evaluate(operator=physics, set={"task.truth": "prior"}, **options)
    assert again.path == run.path
    physics.noise_model = deepinv.physics.PoissonNoise(0.1)
    with pytest.raises(UqdiffError, match="PoissonNoise"):
        uqdiff.evaluate(operator=physics, **options)


def test_a_prior_denoises_in_deepinverses_units(mixtures):
    prior, x = uqdiff.load_prior(mixtures("ct")), torch.rand(2, *SHAPE)
    denoiser = to_denoiser(prior)
    assert isinstance(denoiser, deepinv.models.Denoiser)
    wanted = (prior(2 * x - 1, torch.tensor([0.2, 0.6])) + 1) / 2
    torch.testing.assert_close(denoiser(x, torch.tensor([0.1, 0.3])), wanted)


def test_a_sampler_of_theirs_fits_the_data_with_draws_that_are_keyed(mixtures):
    solver = runpy.run_path(str(ROOT / "docs" / "deepinverse_solver.py"))["diffpir"]
    assert isinstance(solver, DeepInverseSolver)
    prior, operator = uqdiff.load_prior(mixtures("ct")), Mask(np.eye(16) == 0, SHAPE)
    y = operator.forward(prior.domain.to_data(prior(torch.zeros(1, *SHAPE), 5.0)))
    observation, state = uqdiff.Observation(operator, Gaussian(0.01), y), torch.get_rng_state()
    together, singly = (uqdiff.sample(solver, prior, observation, draws=3, batch=batch) for batch in (3, 1))
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(together, singly)
    assert together.std(0).max() > 1e-3
    assert (operator.forward(together) - y).std() < 0.02
