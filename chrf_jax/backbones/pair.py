"""Two backbones side by side: one gives the regions, and the other knows language."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from chrf_jax.backbones.backbone import Backbone, Features
from chrf_jax.backbones.language import split_joint, with_joint
from chrf_jax.layers.basic import widen

PARTS = "for_regions", "for_names"  # as their variables are called


class Part(nn.Module):
    """Runs a whole backbone on pixels from 0 to 255."""

    backbone: Backbone

    @nn.compact
    def __call__(self, pixels: Array, size: int, train: bool) -> Array:
        x = self.backbone.normalize(widen(pixels))
        if size != x.shape[1]:
            x = jax.image.resize(x, (len(x), size, size, 3), "bilinear")
        x = x.astype(pixels.dtype)
        for index in range(len(self.backbone.strides)):
            x = self.backbone.stage(index, x, train)
        return x


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pair(Backbone):
    """It is one stage, which gives the first one's tokens and the second one's joint embedding.

    Its `mean` and `deviation` have three numbers for each of the two.
    """

    for_regions: Backbone  # a transformer
    for_names: Backbone

    @classmethod
    def of(cls, for_regions: Backbone, for_names: Backbone) -> "Pair":
        return cls(
            for_regions=for_regions,
            for_names=for_names,
            mean=for_regions.mean + for_names.mean,
            deviation=for_regions.deviation + for_names.deviation,
            text=for_names.text,
            own_size=for_names.own_size,
        )

    @property
    def strides(self) -> tuple[int, ...]:
        return (self.for_regions.stride(),)

    @property
    def gains_from_bfloat16_on_cpu(self) -> bool:
        return self.for_names.gains_from_bfloat16_on_cpu

    def fitting_size(self, size: int) -> int:
        return self.for_regions.fitting_size(size)

    def normalize(self, pixels: Array) -> Array:
        """Each part normalises for itself. Even bfloat16 holds a pixel's value exactly."""
        return jnp.asarray(pixels, jnp.float32)

    def stage(self, index: int, x: Array, train: bool) -> Array:
        outputs = []
        for name, colours in zip(PARTS, [slice(0, 3), slice(3, 6)], strict=True):
            part = dataclasses.replace(
                getattr(self, name),
                mean=self.mean[colours],
                deviation=self.deviation[colours],
                remat=self.remat,
            )
            size = max(part.fitting_size(x.shape[1]), part.stride())
            outputs.append(Part(part, name=name)(x, size, train))
        return with_joint(outputs[0], self.for_names.joint_embedding(outputs[1]))

    def features(self, output: Array) -> Features:
        return self.for_regions.features(self._split(output)[0])

    def joint_embedding(self, output: Array) -> Array:
        return self._split(output)[1]

    def _split(self, output: Array) -> tuple[Array, Array]:
        assert self.text
        return split_joint(output, self.text.joint_width)
