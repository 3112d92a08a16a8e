"""A phase's schedule and optimiser. Steps are counted from the start of the phase."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from chrf_jax.backbones.trunk import is_backbone
from chrf_jax.settings.parts import Phase, TrainSettings


def make_schedule(phase: Phase, train: TrainSettings) -> optax.Schedule:
    """Given a plain number, as for the log, it leaves the devices alone."""

    def rate(step: Any) -> Any:
        xp: Any = jnp if isinstance(step, jax.Array) else np
        step = xp.float32(step)
        warm = phase.peak_rate * xp.minimum((step + 1) / max(phase.warmup_steps, 1), 1)
        if train.schedule == "cosine":
            done = (step - phase.warmup_steps) / max(phase.schedule_steps - phase.warmup_steps, 1)
            return warm * (1 + xp.cos(np.pi * xp.clip(done, 0, 1))) / 2
        drops = xp.float32(sum(step >= milestone for milestone in phase.milestone_steps))
        return warm * phase.milestone_factor**drops * phase.step_factor**step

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
        steps.append(_scaled(train.backbone_rate_factor, is_backbone))
    if train.trunk_rate_factor != 1:
        steps.append(_scaled(train.trunk_rate_factor, lambda name: name == "trunk"))
    return optax.chain(*steps)


def _scaled(factor: float, applies_to: Callable[[str], bool]) -> optax.GradientTransformation:
    """Multiplies the updates of some submodules, which are chosen by name."""
    return optax.masked(optax.scale(factor), lambda parts: {x: applies_to(x) for x in parts})


def _matrices(params: Any) -> Any:
    return jax.tree.map(lambda each: each.ndim > 1, params)
