import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from makers import coil_scene, fft2c
from scipy.special import hankel1
from skimage.transform import iradon, radon

from uqdiff.operators import gram
from uqdiff.operators.base import LinearOperator, Scaled
from uqdiff.operators.ct import ParallelBeam
from uqdiff.operators.function import from_function
from uqdiff.operators.matrix import Matrix
from uqdiff.operators.mri import MultiCoil, column_mask, to_channels
from uqdiff.operators.scatter import Born
from uqdiff.support.errors import UqdiffError
from uqdiff.tasks.cases import noise_from_residual


def randn(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def coils(height, width, count=3):
    maps = coil_scene(height, width, count)[1]
    maps[:, 0], maps[:, :, :2] = 0, 0  # outside the body
    return torch.from_numpy(maps)


OPERATORS = {
    "matrix": lambda: Matrix(randn(9, 5) @ randn(5, 12), (1, 3, 4)),
    "ct, few views": lambda: ParallelBeam(16, 5),
    "ct, many views": lambda: ParallelBeam(9, 14),
    "ct, scaled": lambda: Scaled(ParallelBeam(12, [3.0, 50.0, 170.0]), 0.5),
    "mri, columns": lambda: MultiCoil(coils(10, 16), column_mask(16, 4)),
    "mri, odd sides": lambda: MultiCoil(coils(9, 15), column_mask(15, 3)),
    "mri, any mask": lambda: MultiCoil(coils(9, 8), randn(9, 8) > 0.5),
    "scatter, tall": lambda: Born(12, 40),
    "scatter, wide": lambda: Born(16, 12, transmitters=3),
    "function": lambda: from_function(lambda x: torch.nn.functional.avg_pool2d(x, 2), (3, 4, 4)),
}


@pytest.fixture(params=OPERATORS)
def operator(request):
    return OPERATORS[request.param]()


def dense(operator):
    return operator.forward(torch.eye(math.prod(operator.shape)).double().view(-1, *operator.shape)).T


def close(a, b, tolerance=1e-6):
    assert (a - b).norm() <= tolerance * b.norm()


def test_adjoint_is_the_transpose(operator):
    matrix = dense(operator)
    y = randn(3, len(matrix))
    close(operator.adjoint(y).flatten(1), y @ matrix)


def test_autograd_gives_the_adjoint(operator):
    x = randn(2, *operator.shape).requires_grad_()
    y = operator.forward(x)
    close(torch.autograd.grad(y, x, y.detach())[0], operator.adjoint(y.detach()))


def test_spectral_form_matches_a_dense_svd(operator):
    matrix, spectral = dense(operator), operator.spectral
    u, s, vt = torch.linalg.svd(matrix, full_matrices=False)
    k, x, y = len(spectral.s), randn(3, *operator.shape), randn(3, len(matrix))
    assert k == (s > gram.CUT * s[0]).sum()
    torch.testing.assert_close(spectral.s, s[:k], rtol=1e-5, atol=0)
    assert operator.norm == pytest.approx(float(s[0]), rel=0.02)
    close(spectral.v(spectral.vt(x)).flatten(1), x.flatten(1) @ vt[:k].T @ vt[:k], 1e-5)
    close(spectral.v(spectral.ut(y) / spectral.s).flatten(1), y @ u[:, :k] / s[:k] @ vt[:k], 1e-5)


def test_v_is_orthonormal_in_float32(operator):
    identity = torch.eye(len(operator.spectral.s))
    torch.testing.assert_close(
        operator.spectral.vt(operator.spectral.v(identity)), identity, atol=2e-3, rtol=0
    )


def test_rows_are_independent(operator):
    x = randn(4, *operator.shape).float()
    x[3] = torch.nan
    spectral = operator.spectral
    for apply in (
        operator.forward,
        lambda x: operator.adjoint(operator.forward(x)),
        lambda x: spectral.v(spectral.vt(x)),
    ):
        assert apply(x).dtype == torch.float32
        close(apply(x)[1:2], apply(x[1:2]), 1e-3)


@pytest.mark.parametrize("limit", [gram.MAX_BYTES, 0], ids=["spectral", "conjugate gradients"])
def test_ridge_solves_the_normal_equations(limit, monkeypatch):
    monkeypatch.setattr(gram, "MAX_BYTES", limit)
    operator = ParallelBeam(12, 4)
    matrix, y = dense(operator), randn(2, 4 * operator.bins)
    expected = torch.linalg.solve(matrix.T @ matrix + 0.3 * torch.eye(144), matrix.T @ y.T).T
    close(operator.ridge(y, 0.3).flatten(1), expected, 1e-4)


def test_noise_is_estimated_from_the_residual():
    operator = Matrix(randn(900, 100), (1, 10, 10))
    y = operator.forward(randn(1, 1, 10, 10))[0] + 0.3 * randn(900, seed=1)
    assert noise_from_residual(operator, y) == pytest.approx(0.3, rel=4 / math.sqrt(2 * 800))


def blob(size):
    rows, columns = np.mgrid[:size, :size] / size
    return np.exp(-((rows - 0.4) ** 2 / 0.02 + (columns - 0.6) ** 2 / 0.006))


def test_ct_matches_scikit_image():
    size, angles = 43, 180 * np.arange(20) / 20  # odd, with an odd number of bins, so that the centres agree
    operator, image = ParallelBeam(size, 20), blob(size)
    sinogram = operator.forward(torch.from_numpy(image)[None, None])
    close(sinogram.view(20, -1), torch.from_numpy(radon(image, angles, circle=False).T), 0.005)
    theirs = iradon(sinogram.view(20, -1).T.numpy(), angles, output_size=size, circle=False)
    close(operator.fbp(sinogram)[0, 0], torch.from_numpy(theirs), 0.02)


@given(st.integers(2, 24), st.lists(st.floats(0, 360), min_size=1, max_size=4))
def test_each_ct_view_sums_to_the_image(size, angles):
    x = randn(1, 1, size, size)
    sums = ParallelBeam(size, angles).forward(x).view(len(angles), -1).sum(1)
    torch.testing.assert_close(sums, x.sum().expand_as(sums), atol=1e-5, rtol=0)


def test_a_factorisation_that_would_not_fit_is_refused():
    assert "use fewer views" in ParallelBeam(256, 180).why_not_spectral
    assert ParallelBeam(256, 20).why_not_spectral is None


def test_the_factorisation_is_cached_and_a_damaged_one_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("UQDIFF_CACHE", str(tmp_path))
    s = ParallelBeam(16, 5).spectral.s
    with monkeypatch.context() as patch:
        patch.setattr(gram, "eigenpairs", None)
        assert torch.equal(ParallelBeam(16, 5).spectral.s, s)
    (path,) = tmp_path.rglob("*.h5")
    raw = bytearray(path.read_bytes())
    raw[len(raw) // 2] ^= 0xFF
    path.write_bytes(raw)
    spectral = ParallelBeam(16, 5).spectral
    assert path.read_bytes() != raw
    close(spectral.vt(spectral.v(torch.eye(len(s)).double())), torch.eye(len(s)))


@pytest.mark.parametrize(
    ("acceleration", "centre", "count", "lowest", "total"),
    [(4, (147, 171), 80, [5, 7, 8, 12, 15], 12935), (8, (154, 165), 40, [12, 15, 22, 26, 55], 6277)],
)
def test_masks_are_inversebenchs(acceleration, centre, count, lowest, total):
    columns = column_mask(320, acceleration).nonzero().flatten().tolist()
    assert (len(columns), columns[:5], sum(columns)) == (count, lowest, total)
    assert set(range(centre[0], centre[1] + 1)) <= set(columns)


@pytest.mark.parametrize("shape", [(10, 16), (9, 15)])
def test_mri_matches_numpy(shape):
    maps, mask = coils(*shape), column_mask(shape[1], 3)
    image = torch.complex(randn(1, *shape), randn(1, *shape, seed=1))
    kspace, operator = fft2c((maps * image).numpy()), MultiCoil(maps, mask)
    expected = torch.from_numpy(kspace[..., mask].ravel().view(np.float64))
    close(operator.forward(to_channels(image))[0], expected)
    close(operator.undersample(torch.from_numpy(kspace)), expected)


def test_scattering_matches_the_sum_over_pixels():
    size, receivers, f = 10, 90, randn(10, 10).numpy()
    d = 0.18 / size
    k = 2 * np.pi / (6 * d)

    def green(m, count):
        angle, (i, j) = np.deg2rad(359 * m / (count - 1)), np.mgrid[:size, :size]
        return 0.25j * hankel1(
            0, k * np.hypot((j - 5) * d - 1.6 * np.cos(angle), (i - 5) * d - 1.6 * np.sin(angle))
        )

    y = (
        Born(size, receivers)
        .forward(torch.from_numpy(f)[None, None])
        .numpy()
        .view(np.complex128)
        .reshape(20, -1)
    )
    for t, m in [(0, 0), (3, 50), (19, 89), (11, 7)]:
        assert y[t, m] == pytest.approx(
            d**2 * k**2 * (f * green(t, 20).conj() * green(m, receivers)).sum(), rel=1e-6
        )


def test_a_function_is_linear_only_if_it_acts_so():
    assert isinstance(from_function(torch.fft.fft2, (1, 4, 4)), LinearOperator)
    for function in (torch.relu, lambda x: x + 1, lambda x: torch.fft.fft2(x).abs()):
        assert not isinstance(from_function(function, (1, 4, 4)), LinearOperator)
    assert from_function(lambda x: 3 * x + 1, (1, 4, 4)).norm == pytest.approx(3, rel=1e-2)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.detach(), "differentiable"),
        (lambda x: x - x.mean(), "by itself"),
        (lambda x: x.view(7), "failed on"),
    ],
)
def test_unusable_functions_are_refused(function, message):
    with pytest.raises(UqdiffError, match=message):
        from_function(function, (1, 4, 4))
