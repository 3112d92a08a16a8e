"""Cross-hierarchical orthogonal fusion."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from chrf_jax.layers.basic import unit_length


class OrthogonalFusion(nn.Module):
    """Strengthens what each region sees that the coarser level does not. It has no state."""

    weight: float = 0.4  # λ

    def __call__(self, regions: Array, coarser: Array) -> Array:
        """regions: [batch, M, C]; coarser: [batch, M', C]. Gives [batch, M, C]."""
        direction = unit_length(coarser.mean(1, keepdims=True))  # Eq. 5
        projection = jnp.sum(regions * direction, -1, keepdims=True) * direction  # Eq. 6
        orthogonal = regions - projection  # Eq. 7
        return unit_length(regions + self.weight * orthogonal, (1, 2))  # Eq. 8
