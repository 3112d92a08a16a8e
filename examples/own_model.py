"""RFM, COF and a center bank in a model and an optax loop of one's own.

python examples/own_model.py

The pictures have a red or a blue square (the coarse level), dim or bright (the fine one).
"""

import flax.linen as linen
import jax
import numpy as np
import optax

from chrf_jax import nn


class TwoLevels(linen.Module):
    @linen.compact
    def __call__(self, images, fine_labels, train):
        features = linen.relu(linen.Conv(16, (4, 4), strides=4)(images))
        _, coarse = nn.RegionFeatureMining(regions=2)(features, train)
        _, fine = nn.RegionFeatureMining(regions=4)(features, train)
        fine = nn.OrthogonalFusion()(fine, coarse)
        centers = nn.CenterBank(classes=4)(fine, fine_labels, train)
        near, orthogonal = nn.region_regularizer(fine, centers)
        logits = [
            linen.Dense(classes)(10 * regions.reshape(len(images), -1))
            for classes, regions in [(2, coarse), (4, fine)]
        ]
        return logits, (near + 0.1 * orthogonal).mean()


def draw(rng, count):
    images, labels = rng.normal(0, 0.1, (count, 16, 16, 3)), rng.integers(4, size=count)
    for image, label, (y, x) in zip(images, labels, rng.integers(9, size=(count, 2)), strict=True):
        image[y : y + 8, x : x + 8, 2 * (label // 2)] += 0.5 + 1.5 * (label % 2)
    return images, labels


model, optimizer, rng = TwoLevels(), optax.adam(0.01), np.random.default_rng(0)
state = model.init(jax.random.key(0), *draw(rng, 1), train=False)  # batch_stats and center_bank
params = state.pop("params")
moments = optimizer.init(params)


@jax.jit
def step(params, state, moments, images, labels):
    def loss(params):
        (logits, regularizer), moved = model.apply(
            {"params": params, **state}, images, labels, train=True, mutable=list(state)
        )
        losses = map(optax.softmax_cross_entropy_with_integer_labels, logits, [labels // 2, labels])
        return sum(losses).mean() + regularizer, moved

    gradients, state = jax.grad(loss, has_aux=True)(params)
    updates, moments = optimizer.update(gradients, moments)
    return optax.apply_updates(params, updates), state, moments


for _ in range(150):
    params, state, moments = step(params, state, moments, *draw(rng, 32))

images, labels = draw(rng, 200)
(_, logits), _ = model.apply({"params": params, **state}, images, labels, train=False)
print(f"Right at the fine level: {np.mean(logits.argmax(1) == labels):.0%}")
