"""Layers and small functions that every network shares.

A layer multiplies in the dtype of its input, so casting the image sets a whole network's
precision. Parameters, statistics, norms and roots are at least float32.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from chrf_jax.layers.convolution import convolve

Initializer = jax.nn.initializers.Initializer

# Flax's default is √3 wider than PyTorch's, which is uniform in ±1/√fan_in.
torch_uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
he_normal = nn.initializers.variance_scaling(2, "fan_out", "normal")


def widen(x: Array) -> Array:
    """Casts to float32, unless the array is wider already."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def unit_length(x: Array, axis: int | tuple[int, ...] = -1) -> Array:
    """Divides by the L2 norm."""
    # Flooring the square, not the norm, keeps the gradient finite at zero.
    return x * jax.lax.rsqrt(jnp.maximum(jnp.sum(x * x, axis, keepdims=True), 1e-24))


def signed_root(x: Array) -> Array:
    """Takes the signed square root, as bilinear pooling does."""
    return jnp.sign(x) * jnp.sqrt(jnp.abs(x) + 1e-6)


@jax.custom_jvp
def maximum(x: Array) -> Array:
    """Takes the maximum along axis 1. As in PyTorch, the gradient goes to the first that has it.

    The gradient of JAX's own looks for the entries that equal the maximum. It is NaN if there is
    none, as happens when XLA computes `x` a second time and rounds it otherwise.
    """
    return x.max(1)


@maximum.defjvp
def _maximum_and_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (slope,) = primals, tangents
    is_peak = nn.one_hot(x.argmax(1), x.shape[1], dtype=slope.dtype, axis=1)
    return maximum(x), jnp.sum(is_peak * slope, 1)


def max_pooled(grid: Array) -> Array:
    """Turns [batch, H, W, C] into [batch, C] by the maximum over the positions."""
    return maximum(grid.reshape(len(grid), -1, grid.shape[-1]))


def known_mean(values: Array, labels: Array) -> Array:
    """Averages over the batch; an image whose label is −1 counts as zero."""
    return jnp.where(labels >= 0, values, 0).mean()


def device_mean(x: Array, axis_name: str | None) -> Array:
    return x if axis_name is None else jax.lax.pmean(x, axis_name)


def whole_batch(x: Array, axis_name: str | None) -> Array:
    """Gathers every device's rows by a sum, after which `shard_map` knows that all are alike."""
    if axis_name is None:
        return x
    rows = jnp.zeros((jax.lax.axis_size(axis_name), *x.shape), x.dtype)
    rows = jax.lax.psum(rows.at[jax.lax.axis_index(axis_name)].set(x), axis_name)
    return rows.reshape(-1, *x.shape[1:])


class Conv(nn.Module):
    """A square convolution, padded symmetrically as in PyTorch."""

    features: int
    size: int = 1
    stride: int = 1
    dilation: int = 1
    use_bias: bool = False
    kernel_init: Initializer = he_normal

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape, jnp.float32)
        y = convolve(x, kernel.astype(x.dtype), self.stride, self.dilation)
        if self.use_bias:
            bias = self.param("bias", nn.initializers.zeros, self.features, jnp.float32)
            y += bias.astype(x.dtype)
        return y


class Classifier(nn.Module):
    """A linear map that multiplies in `dtype` and sums in float32."""

    classes: int
    dtype: str
    use_bias: bool = False
    kernel_init: Initializer = torch_uniform

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.classes), jnp.float32)
        logits = jnp.dot(
            x.astype(self.dtype), kernel.astype(self.dtype), preferred_element_type=x.dtype
        )
        if self.use_bias:
            logits += self.param("bias", nn.initializers.zeros, self.classes, jnp.float32)
        return logits


@functools.cache
def repeated(layer: type[nn.Module], remat: bool) -> type[nn.Module]:
    """Wraps a layer, called as `(x, train)`, so that its like copies are traced only once.

    With `remat` it recomputes its inside on the way back instead of keeping it.
    """
    train_argument = (2,)  # after `self` and `x`
    if remat:
        layer = nn.remat(layer, static_argnums=train_argument)
    return nn.jit(layer, static_argnums=train_argument)
