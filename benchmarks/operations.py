"""Counts the arithmetic of training each of the papers' tables, for one seed.

python benchmarks/operations.py

It traces the real steps without running them, and counts their matrix products and convolutions.
"""

import functools

import jax
import numpy as np
from step import product_flops

from chrf_jax.layers import convolution
from chrf_jax.methods.method import shapes
from chrf_jax.tools.selftest import synthetic
from chrf_jax.tools.selftest.cost import Cost
from chrf_jax.tools.study import lists
from chrf_jax.training.request import Request


@functools.cache
def petaflop(preset: str) -> float:
    cost = Cost(Request.of(preset))
    side = cost.settings.images.image_size
    total = 0.0
    for phase in cost.settings.phases:
        method = cost.method.clone(freeze_trunk=phase.freeze_trunk)
        steps = synthetic.Steps(method, phase, cost.settings.train)
        images = np.zeros((phase.batch_size, side, side, 3), np.uint8)
        labels = np.zeros((phase.batch_size, len(method.ancestors)), np.int32)
        state = steps.first_state(shapes(method))
        traced = steps.train_step.trace(state, images, labels, jax.random.key(0))
        total += phase.total_steps * product_flops(traced.jaxpr) / 1e15
    return total


def main() -> None:
    with convolution.plain(True):  # as on an accelerator
        for name in lists.SHIPPED:
            runs = {line.config: petaflop(line.config) for line in lists.read(name)}
            total = sum(runs.values())
            each = ", ".join(f"{preset} {count:.0f}" for preset, count in runs.items())
            print(f"{name}: {total:.0f} PFLOP, {total / petaflop('cub'):.1f} times cub. {each}")


if __name__ == "__main__":
    main()
