"""The attention transformer (Figure 3)."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from chrf_jax.layers.basic import widen
from chrf_jax.layers.batch_norm import BatchNorm
from chrf_jax.methods.acnet.layers import ConvNorm, Dense

RATES = 1, 6, 12, 18  # our choice, for the paper's map
MAP_SIDE = 28


def rates_for(side: int) -> tuple[int, ...]:
    """Scales ASPP's rates to a map's side. A rate beyond the side would see only padding."""
    return tuple(max(round(rate * side / MAP_SIDE), 1) for rate in RATES)


class Aspp(nn.Module):
    """Applies atrous spatial pyramid pooling (ASPP).

    Dilated convolutions, each half as wide as the input, run side by side and are then fused.
    """

    rates: tuple[int, ...]
    relu: bool
    axis_name: str | None

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        width = x.shape[-1]
        conv = functools.partial(ConvNorm, relu=self.relu, axis_name=self.axis_name)
        scales = [
            conv(max(width // 2, 1), size=3, dilation=rate, name=f"scale{index}")(x, train)
            for index, rate in enumerate(self.rates)
        ]
        return conv(width, name="fuse")(jnp.concatenate(scales, -1), train)


class ChannelAttention(nn.Module):
    """Weights the channels by squeeze and excitation."""

    reduction: int
    axis_name: str | None

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        width = x.shape[-1]
        normed = BatchNorm(axis_name=self.axis_name, name="norm")(x, train)
        pooled = widen(normed).mean((1, 2), keepdims=True)
        hidden = nn.relu(Dense(max(width // self.reduction, 1), name="squeeze")(pooled))
        return x * nn.sigmoid(Dense(width, name="expand")(hidden)).astype(x.dtype)


class AttentionTransformer(nn.Module):
    """Transforms the features along an edge of the tree, by ASPP and then channel attention."""

    aspp_rates: tuple[int, ...]  # empty: one plain convolution instead
    relu: bool
    attention: bool
    reduction: int
    axis_name: str | None

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        if self.aspp_rates:
            x = Aspp(self.aspp_rates, self.relu, self.axis_name, name="aspp")(x, train)
        else:
            x = ConvNorm(x.shape[-1], self.relu, self.axis_name, 3, name="plain")(x, train)
        if self.attention:
            x = ChannelAttention(self.reduction, self.axis_name, name="attention")(x, train)
        return x
