"""The branch routing module."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from chrf_jax.layers.basic import widen
from chrf_jax.methods.acnet.layers import Conv, Dense, centred, describe


class GlobalContext(nn.Module):
    """Adds one vector, pooled by attention, to every position (Cao et al. 2019)."""

    reduction: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        channels = x.shape[-1]
        attention = nn.softmax(widen(Conv(1, name="attention")(x)), axis=(1, 2))
        context = jnp.sum(attention * x, (1, 2), keepdims=True)
        hidden = Dense(max(channels // self.reduction, 2), name="squeeze")(context)
        hidden = nn.relu(nn.LayerNorm(epsilon=1e-5, use_fast_variance=False, name="norm")(hidden))
        return x + Dense(channels, name="expand")(hidden)


class Router(nn.Module):
    """Decides how much of each image goes to the right child of its node."""

    context: bool
    pooling: str
    reduction: int
    scale: float = 1.0  # below 1, the router learns more slowly than the leaves
    norm: bool = False
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        """Turns [batch, H, W, C] into the logit [batch] of φ, the probability of going right."""
        x = Conv(x.shape[-1], use_bias=True, name="conv")(x)
        if self.context:
            x = GlobalContext(self.reduction, name="context")(x)
        descriptor = describe(x, self.pooling)
        if self.norm:
            descriptor = centred(descriptor, train, self.axis_name)
        return self.scale * Dense(1, name="decide")(descriptor)[:, 0]
