"""Every path of `convolve` agrees with the sum that defines a convolution."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from chrf_jax.layers.convolution import convolve


def reference(x, kernel, stride=1, dilation=1):
    """Output pixel o reads, through tap t, the input pixel stride · o + dilation · (t − centre)."""

    def reads(length):
        taps = dilation * (np.arange(len(kernel)) - len(kernel) // 2)
        places = np.arange(0, length, stride)[:, None] + taps
        return (places[..., None] == np.arange(length)).astype(x.dtype)

    return jnp.einsum("yih,xjw,nhwc,ijcd->nyxd", reads(x.shape[1]), reads(x.shape[2]), x, kernel)


def operands(shape, size, dtype):
    rng = np.random.default_rng(0)
    kernel = rng.normal(size=(size, size, shape[-1], shape[-1] + 8))
    return rng.normal(size=shape).astype(dtype), kernel.astype(dtype)


def assert_matches(function, expected_function, x, kernel, tolerance):
    """Compares the value and both gradients, relative to the largest element of each."""

    def evaluate(f, x, kernel):
        y, pull_back = jax.vjp(f, x, kernel)
        return y, *pull_back(np.random.default_rng(1).normal(size=y.shape).astype(y.dtype))

    run = jax.jit(evaluate, static_argnums=0)
    with jax.default_matmul_precision("highest"):
        results = run(function, x, kernel), run(expected_function, x, kernel)
    for actual, expected in zip(*results, strict=True):
        atol = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, strict=True)


CASES = {  # input shape, kernel size, stride, dilation
    "narrow": ((2, 5, 7, 8), 3, 2, 2),
    "large kernel": ((1, 5, 4, 64), 5, 1, 1),
    "pointwise": ((2, 5, 7, 64), 1, 2, 1),
    "patches": ((2, 7, 6, 64), 3, 2, 2),
    "taps": ((2, 5, 9, 64), 3, 1, 6),
    "small tiles": ((1, 3, 4, 64), 3, 1, 1),
    "large tiles": ((3, 8, 5, 64), 3, 1, 1),
    "dilated tiles": ((2, 13, 14, 64), 3, 1, 2),
}


def functions(stride, dilation):
    return (functools.partial(f, stride=stride, dilation=dilation) for f in (convolve, reference))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13)])
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case, dtype, tolerance):
    shape, size, stride, dilation = CASES[case]
    with jax.enable_x64(dtype == "float64"):
        assert_matches(*functions(stride, dilation), *operands(shape, size, dtype), tolerance)


@pytest.mark.parametrize(
    ("backend", "dtype", "plain"),
    [("cpu", "float32", False), ("cpu", "bfloat16", True), ("tpu", "float32", True)],
)
def test_accelerators_and_bfloat16_use_the_plain_convolution(backend, dtype, plain, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    traced = str(jax.make_jaxpr(lambda *both: convolve(*both))(*operands((1, 8, 8, 64), 3, dtype)))
    assert ("conv_general_dilated" in traced, "dot_general" in traced) == (plain, not plain)
