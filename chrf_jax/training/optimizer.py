"""A phase's schedule and optimiser. Steps are counted from the start of the phase."""

from collections import Counter
from typing import Any

import jax
import jax.numpy as jnp
import optax

from chrf_jax.backbones.trunk import is_backbone
from chrf_jax.settings.parts import Phase, TrainSettings


def make_schedule(phase: Phase, train: TrainSettings) -> optax.Schedule:
    drops = {at: phase.milestone_factor**n for at, n in Counter(phase.milestone_steps).items()}
    milestones = optax.piecewise_constant_schedule(phase.peak_rate, drops)
    cosine = optax.cosine_decay_schedule(
        phase.peak_rate, max(phase.schedule_steps - phase.warmup_steps, 1)
    )

    def rate(step: Any) -> Any:
        warmup = jnp.minimum((step + 1) / max(phase.warmup_steps, 1), 1)
        if train.schedule == "cosine":
            return warmup * cosine(jnp.maximum(step - phase.warmup_steps, 0))
        return warmup * milestones(step) * phase.step_factor**step

    return rate


def make_optimizer(phase: Phase, train: TrainSettings) -> optax.GradientTransformation:
    """Weight decay spares norms and biases. In SGD it joins the gradient first."""
    schedule = make_schedule(phase, train)
    if train.optimizer == "adamw":
        steps = [
            optax.adamw(schedule, train.momentum, weight_decay=phase.weight_decay, mask=_matrices)
        ]
    else:
        decay = optax.add_decayed_weights(phase.weight_decay, _matrices)
        momentum, rate = optax.trace(train.momentum), optax.scale_by_learning_rate(schedule)
        steps = [decay, *((rate, momentum) if train.rate_in_momentum else (momentum, rate))]
    if train.backbone_rate_factor != 1:
        slower = optax.scale(train.backbone_rate_factor)
        steps.append(
            optax.masked(slower, lambda parts: {name: is_backbone(name) for name in parts})
        )
    return optax.chain(*steps)


def _matrices(params: Any) -> Any:
    return jax.tree.map(lambda each: each.ndim > 1, params)
