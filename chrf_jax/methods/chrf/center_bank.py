"""The center bank and the orthogonal region regulariser."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from chrf_jax.layers.basic import unit_length


class CenterBank(nn.Module):
    """One center [M, C] a class, in the collection `center_bank`."""

    classes: int
    rate: float  # β

    @nn.compact
    def __call__(self, fused: Array, labels: Array) -> Array:
        """Gives each image's center as it was, then moves it. fused: [batch, M, C]."""
        shape = (self.classes, *fused.shape[1:])
        bank = self.variable("center_bank", "centers", jnp.zeros, shape, jnp.float32)
        centers = unit_length(bank.value[labels], (1, 2))
        if not self.is_initializing():
            # Images that share a label move its row once, by their mean.
            share = (labels >= 0) / jnp.sum(labels[:, None] == labels, 1)
            move = self.rate * share[:, None, None] * (jax.lax.stop_gradient(fused) - centers)
            bank.value = bank.value.at[labels].add(move)  # Eq. 10
        return centers


def region_regularizer(fused: Array, centers: Array) -> tuple[Array, Array]:
    """The two terms of Eq. 9, each [batch]: near one's own center, orthogonal to the others."""
    regions = fused.shape[1]
    cosines = jnp.einsum(
        "nmc,njc->nmj", unit_length(fused), unit_length(centers), precision="highest"
    )
    own = jnp.eye(regions, dtype=bool)
    center = 1 - jnp.sum(cosines, (1, 2), where=own) / regions
    orthogonal = jnp.sum(jnp.abs(cosines), (1, 2), where=~own) / (regions * max(regions - 1, 1))
    return center, orthogonal
