"""PyTorch's BatchNorm: unlike Flax's, it keeps the unbiased variance."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from chrf_jax.layers.basic import device_mean, widen


class BatchNorm(nn.Module):
    """Normalises the last axis. State: `batch_stats`, which move only with `train`.

    Under `pmap` or `shard_map`, give the batch's `axis_name`. Under `jit` it sees the whole batch.
    """

    epsilon: float = 1e-5
    update_weight: float = 0.1
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        channels = x.shape[-1]
        scale = self.param("scale", nn.initializers.ones, channels, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, channels, jnp.float32)
        kept_mean = self.variable("batch_stats", "mean", jnp.zeros, channels, jnp.float32)
        kept_var = self.variable("batch_stats", "var", jnp.ones, channels, jnp.float32)
        rows = x.reshape(-1, channels)
        if not train or self.is_initializing():
            gain = scale * jax.lax.rsqrt(kept_var.value + self.epsilon)
            return ((rows - kept_mean.value) * gain + bias).astype(x.dtype).reshape(x.shape)
        if self.axis_name is None:
            count, (y, mean, var) = len(rows), _by_batch(rows, scale, bias, self.epsilon)
        else:
            count = len(rows) * jax.lax.axis_size(self.axis_name)
            (y, mean, var), _ = _forward(rows, scale, bias, self.epsilon, self.axis_name)
        unbiased = var * count / max(count - 1, 1)
        kept_mean.value += self.update_weight * (mean - kept_mean.value)
        kept_var.value += self.update_weight * (unbiased - kept_var.value)
        return y.reshape(x.shape)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _by_batch(rows: Array, scale: Array, bias: Array, epsilon: float) -> tuple[Array, Array, Array]:
    """Gives the result, and the batch's mean and variance, through which no gradient flows."""
    return _forward(rows, scale, bias, epsilon)[0]


def _forward(
    rows: Array, scale: Array, bias: Array, epsilon: float, axis_name: str | None = None
) -> tuple[Any, Any]:
    mean = device_mean(widen(rows).mean(0), axis_name)
    var = device_mean(jnp.square(rows - mean).mean(0), axis_name)
    inverse = jax.lax.rsqrt(var + epsilon)
    y = ((rows - mean) * (scale * inverse) + bias).astype(rows.dtype)
    return (y, mean, var), (rows, mean, inverse, scale)


def _backward(epsilon: float, kept: Any, gradients: Any) -> tuple[Array, Array, Array]:
    """By hand, since the derived gradient keeps more copies of the rows, and reads them more."""
    (rows, mean, inverse, scale), dy = kept, widen(gradients[0])
    d_bias, d_scale = dy.sum(0), jnp.sum(dy * (rows - mean), 0) * inverse
    d_rows = scale * inverse * (dy - (d_bias + (rows - mean) * inverse * d_scale) / len(rows))
    return d_rows.astype(rows.dtype), d_scale, d_bias


_by_batch.defvjp(_forward, _backward)
