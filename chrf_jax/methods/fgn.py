"""FGN: Chang et al., "Your 'Flamingo' is My 'Bird': Fine-Grained, or Not", CVPR 2021."""

import functools
import math
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from chrf_jax.layers.basic import Classifier, max_pooled, widen
from chrf_jax.layers.batch_norm import BatchNorm
from chrf_jax.methods.method import Method
from chrf_jax.methods.switches import Dilation, Switches
from chrf_jax.settings.schema import Count


class Fgn(Method):
    """Cuts one vector into a part for each level.

    A level also reads the parts of the finer levels, but no gradient flows back into them.
    """

    vector_width: Count = 600
    """The vector that the levels divide has this width, rounded up to a multiple of them."""

    switches: ClassVar[type[Switches]] = Dilation

    @nn.compact
    def logits(self, shared: Array, train: bool) -> list[Array]:
        linear = functools.partial(Classifier, dtype=self.dtype, use_bias=True)
        norm = functools.partial(BatchNorm, axis_name=self.axis_name)
        levels = len(self.ancestors)
        width = levels * math.ceil(self.vector_width / levels)

        x = max_pooled(widen(self.backbone.features(shared).grid))
        x = norm(name="pooled_norm")(x, train)
        x = linear(width, name="reduce")(x)
        x = nn.elu(norm(name="vector_norm")(x, train))
        parts = jnp.split(x, levels, 1)
        read_only = jax.lax.stop_gradient(parts) if train else parts  # Grad-CAM follows all parts

        logits = []
        for level, classes in enumerate(self.class_counts):
            own_and_finer = jnp.hstack([parts[level], *read_only[level + 1 :]])
            logits.append(linear(classes, name=f"classifier_{level}")(own_and_finer))
        return logits
