"""The layers that ACNet adds to a backbone, initialised with Caffe's "xavier"."""

import functools

import flax.linen as nn
from jax import Array

from chrf_jax.layers import basic
from chrf_jax.layers.batch_norm import BatchNorm

xavier = nn.initializers.variance_scaling(1, "fan_in", "uniform")  # ±√(3/fan_in)

Conv = functools.partial(basic.Conv, kernel_init=xavier)
Dense = functools.partial(nn.Dense, kernel_init=xavier)
Classifier = functools.partial(basic.Classifier, use_bias=True, kernel_init=xavier)


def describe(x: Array, pooling: str) -> Array:
    """Turns [batch, H, W, C] into [batch, C] by global pooling, a signed root and an L2 norm."""
    x = basic.widen(x)
    pooled = basic.max_pooled(x) if pooling == "max" else x.mean((1, 2))
    return basic.unit_length(basic.signed_root(pooled))


def centred(descriptor: Array, train: bool, axis_name: str | None) -> Array:
    """Takes away what all images' descriptors share, which slows learning. Call it in a module."""
    root_width = descriptor.shape[1] ** 0.5
    norm = BatchNorm(axis_name=axis_name, name="descriptor_norm")
    return norm(descriptor * root_width, train) / root_width


class ConvNorm(nn.Module):
    features: int
    relu: bool
    axis_name: str | None
    size: int = 1
    dilation: int = 1

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        x = Conv(self.features, self.size, dilation=self.dilation, name="conv")(x)
        x = BatchNorm(axis_name=self.axis_name, name="norm")(x, train)
        return nn.relu(x) if self.relu else x
