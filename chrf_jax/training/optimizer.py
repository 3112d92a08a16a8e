"""A phase of training, with its schedule and optimiser."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array

from chrf_jax.methods.method import is_backbone


@dataclasses.dataclass(frozen=True)
class Phase:
    """Steps are counted from the start of the phase."""

    batch_size: int
    rate: float
    steps: int = 1
    freeze_trunk: bool = True
    weight_decay: float = 0.0
    momentum: float = 0.9
    rate_in_momentum: bool = False  # as in Caffe; PyTorch applies the rate after the momentum
    backbone_rate_factor: float = 1.0
    with_validation: bool = False  # trains on the validation photos too
    warmup_steps: int = 0
    milestone_steps: tuple[int, ...] = ()
    milestone_factor: float = 0.1
    step_factor: float = 1.0

    def rate_at(self, step: Array | int) -> Array:
        warmup = jnp.minimum((step + 1) / max(self.warmup_steps, 1), 1)
        passed = jnp.sum(step >= jnp.array(self.milestone_steps, jnp.int32))
        return self.rate * warmup * self.milestone_factor**passed * self.step_factor**step

    def optimizer(self) -> optax.GradientTransformation:
        """SGD whose weight decay joins the gradient first, and spares norms and biases."""
        decay = optax.add_decayed_weights(
            self.weight_decay, mask=lambda params: jax.tree.map(lambda p: p.ndim > 1, params)
        )
        momentum, rate = optax.trace(self.momentum), optax.scale_by_learning_rate(self.rate_at)
        steps = [decay, *((rate, momentum) if self.rate_in_momentum else (momentum, rate))]
        if self.backbone_rate_factor != 1:
            slower = optax.scale(self.backbone_rate_factor)
            steps.append(optax.masked(slower, lambda parts: {n: is_backbone(n) for n in parts}))
        return optax.chain(*steps)
